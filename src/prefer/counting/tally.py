"""One streaming pass that sums the predictions of each group and locates the checked rows."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from prefer.classifier.predictor import Predictions
from prefer.core.errors import InputError
from prefer.core.fingerprint import compute_fingerprint
from prefer.core.results import Floats, Status
from prefer.core.task import Row, is_empty
from prefer.counting.checked import CheckedRow
from prefer.counting.intervals import compute_scores

MAX_GROUP_COUNT = 500  # enough for the days of a year; more suggests a column of ids or timestamps


class InputRow(NamedTuple):
    """A row of the input, with its number there and its value of ``by``."""

    number: int
    row: Row
    group: str = ""
    is_unreadable: bool = False


class Observation(NamedTuple):
    """What the pass recorded about the input row that a checked row refers to."""

    group: str
    scores: Floats
    is_training_row: bool


class GroupTotals:
    """Sums over a group's rows with text. ``sizes`` and ``score_sums`` are indexed by ``is_training_row``."""

    def __init__(self, class_count: int) -> None:
        self.sizes = np.zeros(2, dtype=int)
        self.score_sums = np.zeros((2, class_count))
        self.raw_counts = np.zeros(class_count, dtype=int)
        self.unlabeled_count = 0


class Tally:
    """Accumulates batches in memory proportional to the numbers of groups and checked rows."""

    def __init__(
        self, checked_rows: Sequence[CheckedRow], training_fingerprints: Sequence[str], class_count: int
    ) -> None:
        self.total = GroupTotals(class_count)
        self.groups = defaultdict[str, GroupTotals](lambda: GroupTotals(class_count))
        self.statuses = Counter[str]()
        self.unfamiliar_count = 0
        self.training_fingerprints = set(training_fingerprints)
        keys = [(compute_fingerprint(entry.row), entry.source_row) for entry in checked_rows]
        self._keys, self._text_counts = set(keys), Counter(text for text, _ in keys)
        self._exact_matches: dict[tuple[str, int | None], Observation] = {}
        self._text_matches = defaultdict[str, list[tuple[float, Observation]]](list)
        self._generator = random.Random(0)

    def add_batch(self, batch: Sequence[InputRow], predictions: Predictions, min_confidence: float) -> None:
        """Add ``batch``. ``min_confidence`` affects only the raw counts."""
        scores = compute_scores(predictions.probabilities, predictions.indicators)
        self.unfamiliar_count += predictions.statuses.count(Status.UNFAMILIAR)
        predictions = predictions.apply_min_confidence(min_confidence)
        indicators, has_label = predictions.indicators, predictions.has_label
        indices_by_stratum = defaultdict(list)
        for index, (entry, status) in enumerate(zip(batch, predictions.statuses, strict=True)):
            self.statuses[(Status.UNREADABLE if entry.is_unreadable else status).value] += 1
            if is_empty(entry.row):
                continue
            fingerprint = compute_fingerprint(entry.row) if self._keys else ""
            is_training_row = fingerprint in self.training_fingerprints
            indices_by_stratum[entry.group, int(is_training_row)].append(index)
            if fingerprint in self._text_counts:
                observation = Observation(entry.group, scores[index].copy(), is_training_row)
                self._record_match(fingerprint, entry.number, observation)
        for (group, stratum), indices in indices_by_stratum.items():
            for totals in (self.total, self.groups[group]):
                totals.sizes[stratum] += len(indices)
                totals.score_sums[stratum] += scores[indices].sum(axis=0)
                totals.raw_counts += indicators[indices].sum(axis=0)
                totals.unlabeled_count += int((~has_label[indices]).sum())
        if len(self.groups) > MAX_GROUP_COUNT:
            raise InputError(
                f"by (--by) has more than {MAX_GROUP_COUNT} distinct values. Use a column of categories, "
                "such as the month instead of the time."
            )

    def pop_match(self, entry: CheckedRow) -> Observation | None:
        """Return an input row for ``entry`` that no earlier call returned, or None."""
        fingerprint = compute_fingerprint(entry.row)
        match = self._exact_matches.pop((fingerprint, entry.source_row), None)
        candidates = self._text_matches[fingerprint]
        return match or (candidates.pop()[1] if candidates else None)

    def _record_match(self, fingerprint: str, row_number: int, observation: Observation) -> None:
        """Keep a random subset of the rows with one text, because the first ones may all be in one group."""
        if (fingerprint, row_number) in self._keys:
            self._exact_matches[fingerprint, row_number] = observation
        else:
            candidates = self._text_matches[fingerprint]
            candidates.append((self._generator.random(), observation))
            candidates.sort(key=lambda candidate: candidate[0])
            del candidates[self._text_counts[fingerprint] :]
