"""Flags that several commands share."""

import math
from collections.abc import Callable
from dataclasses import fields
from functools import partial, wraps
from pathlib import Path
from typing import Any, get_args

import click

from prefer.models.config import Device, RuntimeConfig

Command = Callable[..., Any]
Decorator = Callable[[Any], Any]
PATH = click.Path(path_type=Path, readable=False)


class Number(click.FloatRange):
    """A float range that also rejects NaN, which passes click's range check, and infinity."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


class Price(click.ParamType):  # type: ignore[type-arg]
    """Two prices in US dollars per million tokens: input, then output."""

    name = "IN,OUT"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        parts = str(value).split(",")
        if len(parts) != 2:
            message = f"expected USD per million input and output tokens, such as 0.10,0.40, got {value!r}."
            self.fail(message, param, ctx)
        return tuple(Number(min=0).convert(part, param, ctx) for part in parts)


def combine_options(*decorators: Decorator) -> Decorator:
    """Return one decorator that is equivalent to stacking ``decorators``."""

    def add_options(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return add_options


def collect_options(parameter_name: str, dataclass_type: Any) -> Decorator:
    """Pass the options that are named like fields of ``dataclass_type`` to a command as one instance."""

    def wrap_command(command: Command) -> Command:
        @wraps(command)
        def run_command(**arguments: Any) -> Any:
            names = [field.name for field in fields(dataclass_type) if field.name in arguments]
            arguments[parameter_name] = dataclass_type(**{name: arguments.pop(name) for name in names})
            return command(**arguments)

        return run_command

    return wrap_command


def output_options(
    metavar: str, help_text: str = "The file to write.", *, required: bool = False
) -> Decorator:
    """Add ``-o`` and ``--overwrite``."""
    output_option = path_option("-o", "--output", metavar=metavar, required=required, help=help_text)
    return combine_options(output_option, overwrite_option)


def sheet_options(default_row_count: int) -> Decorator:
    """Add the flags of a command that writes a sheet to label."""
    size_option = count_option("-n", "row_count", default=default_row_count, help="Rows in the sheet.")
    return combine_options(output_options("SHEET", required=True), size_option, seed_option)


FRACTION = Number(0, 1, min_open=True, max_open=True)
_DURATION = Number(min=0, min_open=True)
flag_option = partial(click.option, is_flag=True)
path_option = partial(click.option, type=PATH, metavar="FILE")
count_option = partial(click.option, type=click.IntRange(min=1), metavar="N")
_column_option = partial(click.option, metavar="COLUMN", multiple=True)
_dollar_option = partial(click.option, type=Number(min=0), metavar="USD")

classifier_argument = click.argument("classifier_path", metavar="CLASSIFIER", type=PATH)
input_argument = click.argument("input_path", metavar="INPUT", type=PATH)
synthetic_option = path_option(
    "--synthetic", "synthetic_path", help="Show examples from this --save-synthetic file."
)
json_option = flag_option("--json", "as_json", help="Print one JSON object.")
overwrite_option = flag_option("--overwrite", help="Replace even an edited file, or another program's.")
dry_run_option = flag_option("--dry-run", help="Only validate the input, and estimate calls, cost and time.")
seed_option = count_option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="The random seed.")
min_confidence_option = click.option(
    "--min-confidence", type=Number(0, 1), default=0.0, metavar="P", help="Below P, a row is 'unsure'."
)
label_option = _column_option("--label", help="The column of labels.")
text_option = _column_option(
    "--text", help="An input column's header, number from 1, or dotted JSON path. Repeatable."
)
sheet_option = click.option("--sheet", metavar="NAME", help="The worksheet.")
encoding_option = click.option("--encoding", metavar="NAME", help="Such as cp1251. Detected by default.")
read_options = combine_options(text_option, sheet_option, encoding_option)  # keywords of the table readers

writer_options = combine_options(  # ``connection_options`` collects these too
    click.option("--writer-base-url", metavar="URL", help="A remote writer's URL."),
    click.option("--writer-api-key-env", metavar="NAME", help="Its key's environment variable."),
    click.option("--writer-price", type=Price(), help="As for --price."),
)
connection_options = combine_options(
    click.option("--base-url", metavar="URL", help="A remote model's URL."),
    click.option("--api-key-env", metavar="NAME", help="Its key's environment variable."),
    click.option("--price", type=Price(), help="USD per million input and output tokens."),
    click.option("--embedder-base-url", metavar="URL", help="A remote embedder's URL."),
    click.option("--embedder-api-key-env", metavar="NAME", help="Its key's environment variable."),
    _dollar_option("--embedder-price", help="Per million tokens."),
    _dollar_option("--max-cost", help="Limit this run's cost."),
    count_option("--max-calls", type=click.IntRange(min=0), help="Limit this run's calls."),
    count_option("--max-concurrency", help="Limit concurrent calls."),
    click.option(
        "--timeout", type=_DURATION, default=RuntimeConfig.timeout, metavar="SECONDS", help="Per call."
    ),
    click.option("--device", type=click.Choice(get_args(Device)), default="auto", help="For local models."),
    click.option(
        "--no-cache", "cache", flag_value=False, default=True, show_default=False, help="Bypass the cache."
    ),
    collect_options("connection", RuntimeConfig),
)
