"""Regenerate the option reference in docs/commands.md from the commands' definitions."""

import inspect
from collections import defaultdict
from pathlib import Path

import click

from prefer.cli import COMMANDS, main

PAGE_PATH = Path(__file__).resolve().parent.parent / "docs" / "commands.md"
MARKER = "<!-- What follows is written by scripts/write_commands.py. -->\n"
LINE_WIDTH = 110

OptionHelp = tuple[str, str]


def render_page() -> str:
    """Return the page's hand-written introduction, then each command, then the shared options."""
    contexts = {name: _create_context(name) for name in COMMANDS}
    commands_by_option: dict[OptionHelp, list[str]] = defaultdict(list)
    for name, context in contexts.items():
        for parameter in context.command.params:
            if isinstance(parameter, click.Option) and not parameter.hidden:
                commands_by_option[_describe_option(parameter, context)].append(name)
    options_by_commands: dict[tuple[str, ...], list[OptionHelp]] = defaultdict(list)
    for option, names in commands_by_option.items():
        options_by_commands[tuple(names)].append(option)

    sections = [
        _render_command(context, options_by_commands.pop((name,), [])) for name, context in contexts.items()
    ]
    groups = [
        f"{_describe_commands(names)}:\n{_render_options(options)}"
        for names, options in options_by_commands.items()
    ]
    sections.append(f"## Shared options\n\n```text\n{'\n'.join(groups)}```\n")
    return PAGE_PATH.read_text(encoding="utf-8").partition(MARKER)[0] + MARKER + "\n" + "\n".join(sections)


def _create_context(name: str) -> click.Context:
    root = click.Context(main, info_name="prefer")
    return click.Context(main.get_command(root, name), root, name, show_default=True)


def _describe_option(option: click.Option, context: click.Context) -> OptionHelp:
    default = option.get_help_extra(context).get("default")
    suffix = f" [{default}]" if default and not option.is_flag else ""
    return option.get_help_record(context)[0], (option.help or "") + suffix


def _describe_commands(names: tuple[str, ...]) -> str:
    other_names = [name for name in COMMANDS if name not in names]
    if len(other_names) >= len(names):
        return ", ".join(names)
    return f"All except {', '.join(other_names)}" if other_names else "All"


def _render_command(context: click.Context, options: list[OptionHelp]) -> str:
    description = inspect.cleandoc(context.command.help).partition("\b")[0].strip()
    _, *arguments = context.command.collect_usage_pieces(context)  # the first is "[OPTIONS]"
    usage = " ".join([context.command_path, *arguments])
    return f"## {context.info_name}\n\n{description}\n\n```text\n{usage}\n{_render_options(options)}```\n"


def _render_options(options: list[OptionHelp]) -> str:
    if not options:
        return ""
    formatter = click.HelpFormatter(width=LINE_WIDTH)
    with formatter.indentation():
        formatter.write_dl(options)
    return formatter.getvalue()


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page(), encoding="utf-8")
