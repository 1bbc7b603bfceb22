"""The task, its prompts and rows, and the messages that are built from them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

Label = str | int | float | bool
Row = tuple[str, ...]
"""One cell of text for each of the task's fields."""

_PLACEHOLDER = re.compile(r"\{(\w+)\}")


@dataclass(frozen=True)
class Task:
    """A classification task. ``descriptions`` has one entry per label, empty where there is none.

    With ``is_ordinal``, ``labels`` run from lowest to highest. With ``is_multi_label``, a row has any number
    of them.
    """

    instruction: str
    fields: tuple[str, ...]
    labels: tuple[Label, ...]
    descriptions: tuple[str, ...]
    is_ordinal: bool = False
    is_multi_label: bool = False


@dataclass(frozen=True)
class Message:
    """Text for a model. ``segments`` alternate between fixed text and cells; only cells may be truncated."""

    segments: tuple[str, ...]

    @property
    def text(self) -> str:
        """The segments, concatenated."""
        return "".join(self.segments)

    @property
    def cells(self) -> tuple[str, ...]:
        """The segments at odd indices, which come from a row."""
        return self.segments[1::2]

    def replace_cells(self, cells: tuple[str, ...]) -> Message:
        """Return a copy with the same fixed text and other ``cells``."""
        segments = list(self.segments)
        segments[1::2] = cells
        return Message(tuple(segments))


@dataclass(frozen=True)
class Prompt:
    """An instruction, its answers, and the template that combines them with a row.

    ``template`` holds ``{row}`` once. ``context`` is fixed text such as label descriptions and
    demonstrations. A ``backward`` prompt asks which answer can be ruled out.
    """

    instruction: str
    answers: tuple[str, ...]
    template: str
    context: str = ""
    backward: bool = False

    @property
    def title(self) -> str:
        """The instruction, marked if the prompt is backward."""
        return self.instruction + (" (asked backward)" if self.backward else "")

    def build_message(self, fields: tuple[str, ...], row: Row) -> Message:
        """Fill the template with ``row``, whose cells are named by ``fields``."""
        values = {
            "instruction": self.instruction,
            "guide": self.context,
            "options": "\n".join(f"- {answer}" for answer in self.answers),
        }
        prefix, suffix = (fill_template(part, values) for part in self.template.split("{row}", 1))
        segments = []
        for heading, cell in zip(build_field_headings(fields), row, strict=True):
            segments += [prefix + heading, cell]
            prefix = "\n"
        return Message((*segments, suffix))


def fill_template(template: str, values: Mapping[str, str]) -> str:
    """Replace each ``{name}`` in one pass, so that braces inside ``values`` stay text."""
    return _PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), template)


def build_field_headings(fields: tuple[str, ...]) -> list[str]:
    """Return the prefix of each cell. Saved classifiers depend on it; a single field is always "Text"."""
    if len(fields) == 1:
        return ["Text: "]
    return [f"{field.replace('_', ' ').strip().capitalize()}: " for field in fields]


def format_row(fields: tuple[str, ...], row: Row) -> str:
    """Return each cell after its heading, one per line."""
    return "\n".join(heading + cell for heading, cell in zip(build_field_headings(fields), row, strict=True))


def is_empty(row: Row) -> bool:
    """Return whether every cell is blank."""
    return not any(cell.strip() for cell in row)
