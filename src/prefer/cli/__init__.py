"""The ``prefer`` command. Each subcommand is a module that is imported only when it runs."""

import io
import os
import sys
from importlib import import_module
from typing import Any, NoReturn

import click

from prefer.core.errors import InputError, PreferError

COMMANDS = {
    "demo": "Fit, evaluate and explain a small bundled example.",
    "sample": "Write a random sheet of rows to label.",
    "fit": "Learn a classifier from a sentence and labelled rows.",
    "predict": "Label every row of a file.",
    "evaluate": "Score a classifier on labelled rows that it has not seen.",
    "count": "Count each class, corrected by a checked sample.",
    "explain": "Show a classifier's prompts, or why it labels a text as it does.",
    "report": "Write one HTML page on how good a classifier is.",
    "review": "Write a sheet of the rows most worth labelling next.",
    "distill": "Train a small, fast student for bulk work.",
    "serve": "Serve a classifier over HTTP.",
    "cache": "Show or clear the cache of model responses.",
}
_CONTEXT_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 100, "show_default": True}


class LazyCommandGroup(click.Group):
    """Imports subcommands on demand, and converts expected errors to messages and exit codes."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"prefer.cli.{cmd_name}").command if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        _configure_output_streams()
        try:
            return super().invoke(ctx)
        except PreferError as error:
            _exit_with_error(str(error), 2 if isinstance(error, InputError) else 1)
        except BrokenPipeError:
            raise
        except OSError as error:
            location = f" ({error.filename})" if error.filename else ""
            cause = f"{error.strerror or error}{location}"
            _exit_with_error(f"{cause}. Fix that, then run the same command again.", 1)
        except KeyboardInterrupt:
            _exit_with_error("Interrupted. Run the same command to resume; cached responses are reused.", 130)


def _configure_output_streams() -> None:
    """Make any text printable: on Windows, a redirected stream defaults to a legacy code page."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            keeps_encoding = stream.isatty() or os.environ.get("PYTHONIOENCODING")
            stream.reconfigure(encoding=None if keeps_encoding else "utf-8", errors="backslashreplace")


def _exit_with_error(message: str, exit_code: int) -> NoReturn:
    from prefer.cli.console import escape_control_characters

    click.echo(f"Error: {escape_control_characters(message)}", err=True)
    sys.exit(exit_code)


@click.group(cls=LazyCommandGroup, context_settings=_CONTEXT_SETTINGS)
@click.version_option(package_name="prefer-ensemble", prog_name="prefer")
def main() -> None:
    """Turn one sentence and about fifty labelled rows into a text classifier.

    \b
    Examples:
      prefer demo
      prefer fit train.csv --task "Which team should handle this ticket?" -o tickets.prefer
      prefer predict tickets.prefer new.csv -o labelled.csv
    """
