"""The result of counting, as plain data, JSON and a table."""

from dataclasses import dataclass, field
from typing import Any

from prefer.core.formatting import format_count, format_list
from prefer.core.task import Label
from prefer.evaluation.json_result import JsonResult


@dataclass(frozen=True)
class ClassCount(JsonResult):
    """One class's count.

    Attributes
    ----------
    label : label
    count : int
        The corrected count, or ``raw_count`` if no rows were checked.
    low, high : int or None
        The 95% interval of ``count``, or None if it is uncorrected.
    raw_count : int
        The number of rows that the classifier gave this label.
    share, share_low, share_high : float or None
        ``count``, ``low`` and ``high`` as fractions of the rows with text.
    """

    label: Label
    count: int
    low: int | None
    high: int | None
    raw_count: int
    share: float
    share_low: float | None
    share_high: float | None
    json_keys = ("label", "count", "low", "high", "share", "share_low", "share_high", "raw_count")


@dataclass(frozen=True, repr=False)
class Counts:
    """The class counts of an input, or of one of its groups.

    Attributes
    ----------
    classes : list of ClassCount
    row_count : int
        The number of rows with text, including failed and unsure ones.
    checked_count : int
        The number of checked rows, apart from training rows.
    unlabeled_count : int
        The number of failed and unsure rows, which are in no raw count.
    statuses : dict of str to int
        The number of input rows with each status, including ``empty`` and ``unreadable``.
    groups : dict of str to Counts
        The counts for each value of ``by``.
    notes : list of str
    required_checked_count : int or None
        The number of checked rows that ``margin`` takes.
    """

    classes: list[ClassCount]
    row_count: int
    checked_count: int
    unlabeled_count: int
    statuses: dict[str, int] = field(default_factory=dict)
    groups: dict[str, Counts] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    required_checked_count: int | None = None

    def __repr__(self) -> str:
        entries = (
            f"{entry.label} {entry.count:,}"
            + (f" ({entry.low:,} to {entry.high:,})" if self.is_corrected else "")
            for entry in self.classes
        )
        kind = "Corrected" if self.is_corrected else "Uncorrected"
        groups = f" in {format_count(len(self.groups), 'group')}" if self.groups else ""
        return f"<{kind} counts of {format_count(self.row_count, 'row')}{groups}: {format_list(entries)}>"

    @property
    def is_corrected(self) -> bool:
        """Whether the counts have intervals."""
        return self.classes[0].low is not None

    def describe_basis(self) -> str:
        """Describe the rows behind the counts, such as ``1,200 rows, 100 checked``."""
        basis = f"{self.checked_count:,} checked" if self.is_corrected else "uncorrected"
        unlabeled = f", {self.unlabeled_count:,} with no prediction" if self.unlabeled_count else ""
        return f"{format_count(self.row_count, 'row')}, {basis}{unlabeled}"

    def to_json(self) -> dict[str, Any]:
        """Return the ``--json`` object, without ``output`` and ``usage``."""
        return self._summarize_rows() | {
            "classes": [entry.to_json() for entry in self.classes],
            "groups": [
                {"group": name, **group._summarize_rows(), "classes": [x.to_json() for x in group.classes]}
                for name, group in self.groups.items()
            ],
            "statuses": self.statuses,
            "required_checked_rows": self.required_checked_count,
            "notes": self.notes,
        }

    def to_records(self) -> list[dict[str, Any]]:
        """Return one record per class, or per group and class if there are groups."""
        if self.groups:
            return [{"group": name} | x for name, group in self.groups.items() for x in group.to_records()]
        return [entry.to_json() | self._summarize_rows() for entry in self.classes]

    def to_frame(self) -> Any:
        """Return `to_records` as a pandas data frame."""
        import pandas as pd

        return pd.DataFrame(self.to_records())

    def _summarize_rows(self) -> dict[str, Any]:
        return {
            "rows": self.row_count,
            "checked_rows": self.checked_count,
            "unlabeled_rows": self.unlabeled_count,
            "corrected": self.is_corrected,
        }
