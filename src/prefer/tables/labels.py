"""Reconciliation of labels across rows, coders and files."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from functools import partial
from typing import Any

from prefer.core.formatting import format_count, format_list, quote_value
from prefer.core.labels import LabelEncoder, normalize_label, normalize_text
from prefer.core.task import Label, Row
from prefer.tables.label_columns import CoderLabels, LabelSet

_MIN_TYPO_SIMILARITY = 0.75  # One wrong letter in four.
_MAX_TYPO_COUNT = 2  # A spelling that occurs more often in a sheet is taken to be intended.


def merge_spellings(labels: Sequence[Any], classes: Sequence[Label]) -> tuple[dict[str, Label], list[str]]:
    """Map ``str(label)`` to its class, or else to its commonest spelling, with a note on the changes."""
    types = {type(label) for label in labels}
    is_integral = types <= {int, float} and all(label.is_integer() for label in labels)
    is_typed = (is_integral or types == {bool}) and not any(isinstance(known, str) for known in classes)
    exact = {str(known): known for known in classes}
    by_key = {normalize_label(known): known for known in classes}
    canonical: dict[str, Label] = {}
    changes = []
    originals = {str(label): label for label in labels}
    for text, _ in Counter(map(str, labels)).most_common():
        value = int(originals[text]) if is_integral else originals[text]
        default = value if is_typed else str(value).strip()
        canonical[text] = exact.get(text, by_key.setdefault(normalize_label(text), default))
        if str(canonical[text]) != str(value):
            changes.append(f"{quote_value(text)} as {quote_value(canonical[text])}")
    return canonical, [f"Read the label {format_list(changes)}."] if changes else []


def vote_labels(votes: list[LabelSet], multi_label: bool) -> LabelSet:
    """Return the majority of one row's coders. The first coder breaks ties."""
    if not multi_label:
        return Counter(votes).most_common(1)[0][0]
    counts = Counter(label for label_set in votes for label in label_set)
    return tuple(label for label, count in counts.items() if 2 * count + (label in votes[0]) > len(votes))


def describe_mistyped_labels(
    sheet_labels: Sequence[tuple[str, Label]], known_classes: Iterable[Label], is_closed: bool
) -> list[str]:
    """Describe each mistyped label among a sheet's ``(location, label)`` pairs.

    If ``is_closed``, that is every label outside ``known_classes``. Otherwise it is only a near miss: of a
    known class, or of a more frequent label in the sheet.
    """
    encoder = LabelEncoder({normalize_label(label): label for label in dict.fromkeys(known_classes)}.values())
    counts = Counter(label for _, label in sheet_labels)
    errors = []
    for location, label in sheet_labels:
        if encoder.find_index(label) is not None:
            continue
        is_rare = not is_closed and counts[label] <= _MAX_TYPO_COUNT
        commoner = [other for other in counts if is_rare and counts[other] > counts[label]]
        nearest = max([*encoder.classes, *commoner], key=partial(_compute_similarity, label), default=None)
        if nearest is not None and (is_closed or _is_near_miss(label, nearest)):
            suggestion = f"nearest class: {quote_value(nearest)}"
            errors.append(f"{location} has the label {quote_value(label)} ({suggestion})")
    return errors


def _compute_similarity(first: Label, second: Label) -> float:
    return SequenceMatcher(None, normalize_label(first), normalize_label(second)).ratio()


def _is_near_miss(first: Label, second: Label) -> bool:
    """Detect a typing error. ``level 1`` and ``level 2``, or ``type a`` and ``type b``, are distinct."""
    first_key, second_key = normalize_label(first), normalize_label(second)
    first_codes, second_codes = (re.findall(r"\d+|\b\w\b", key) for key in (first_key, second_key))
    has_same_shape = first_codes == second_codes and abs(len(first_key) - len(second_key)) <= 1
    return has_same_shape and _compute_similarity(first, second) >= _MIN_TYPO_SIMILARITY


def describe_coder_disagreements(coder_labels: CoderLabels, row_locations: Sequence[str]) -> Iterator[str]:
    """Yield a note that lists the rows on which the coders disagree."""
    disagreements = []
    for location, *row_votes in zip(row_locations, *coder_labels.values(), strict=True):
        votes = {coder: vote for coder, vote in zip(coder_labels, row_votes, strict=True) if vote is not None}
        if len(set(map(frozenset, votes.values()))) > 1:
            details = ", ".join(f"{coder}: {_format_label_set(vote)}" for coder, vote in votes.items())
            disagreements.append(f"{location} ({details})")
    if disagreements:
        yield (
            f"Coders disagree on {format_count(len(disagreements), 'row')}, which are scored against the "
            f"majority, or the first coder in a tie: {format_list(disagreements, 10, '; ')}."
        )


def describe_duplicate_conflicts(
    rows: Sequence[Row], label_sets: Sequence[LabelSet], row_locations: Sequence[str]
) -> Iterator[str]:
    """Yield a note that lists identical texts with different labels."""
    variants: dict[Row, dict[frozenset[Label], str]] = defaultdict(dict)
    for row, label_set, location in zip(rows, label_sets, row_locations, strict=True):
        description = f"{location} is {_format_label_set(label_set)}"
        variants[tuple(map(normalize_text, row))].setdefault(frozenset(label_set), description)
    if conflicts := [" and ".join(variant.values()) for variant in variants.values() if len(variant) > 1]:
        yield (
            f"Duplicates disagree on the label of {format_count(len(conflicts), 'text')}, and all were kept: "
            f"{format_list(conflicts, 3, '; ')}."
        )


def describe_similar_labels(labels: Iterable[Label]) -> Iterator[str]:
    """Yield a note for each label that differs from another only in its final punctuation."""
    by_key = {normalize_label(label): label for label in dict.fromkeys(labels)}
    for key, label in by_key.items():
        if key.endswith((".", "?")) and key[:-1] in by_key:
            other = quote_value(by_key[key[:-1]])
            yield f"The label {quote_value(label)} is nearly {other}, but is another class."


def _format_label_set(label_set: LabelSet) -> str:
    return " + ".join(map(quote_value, label_set)) or "no label"
