"""The rounds that added synthetic examples, as ``prefer explain`` and the report show them."""

from itertools import chain, compress, zip_longest
from typing import Any, NamedTuple

from prefer.classifier.ensemble import Classifier
from prefer.classifier.record import Round
from prefer.core.formatting import format_list, quote_value
from prefer.core.task import Label, Row
from prefer.evaluation.metrics import get_score_names
from prefer.tables.synthetic import SyntheticExamples

MAX_EXAMPLE_COUNT = 3  # per round, so that a fit's rounds take about one screen


class ExampleView(NamedTuple):
    """A synthetic example. ``label`` is a tuple for a multi-label task."""

    row: Row
    label: Any
    reason: str


class ExampleRound(NamedTuple):
    """A batch of examples. ``mistakes`` pairs a true class with a predicted one.

    For a multi-label task, the pair is a wrong row's least probable true label and most probable other label.
    """

    round: Round
    mistakes: list[tuple[Label, Label]]
    class_counts: dict[Label, int]
    previous_error: float | None
    examples: list[ExampleView]
    is_multi_label: bool = False

    def describe_mistakes(self) -> list[str]:
        """Describe each pair of true and predicted class."""
        relation = "was confused with" if self.is_multi_label else "was predicted as"
        return [f" {relation} ".join(map(quote_value, pair)) for pair in self.mistakes]

    def describe_counts(self) -> str:
        """List the number of examples of each class, largest first."""
        return format_list((f"{label} {count:,}" for label, count in self.class_counts.items()), 8)

    def describe_score(self) -> str:
        """State the out-of-fold score after the round, or nothing if the fit had no labelled row."""
        if self.round.error is None:
            return ""
        previous = "" if self.previous_error is None else f" (was {1 - self.previous_error:.0%})"
        score_name = get_score_names(self.is_multi_label)["accuracy"].lower()
        return f"out-of-fold {score_name} {1 - self.round.error:.0%}{previous}"


def build_example_rounds(
    classifier: Classifier, synthetic: SyntheticExamples | None = None
) -> list[ExampleRound]:
    """Describe each accepted batch of examples, with a few of those in ``synthetic``."""
    labels, is_multi_label = classifier.task.labels, classifier.task.is_multi_label
    views, previous_error = [], None
    for round_ in (round_ for round_ in classifier.record.rounds if round_.is_accepted):
        if round_.example_counts:
            mistakes = [(labels[true], labels[predicted]) for true, predicted in round_.confusions]
            ranked_counts = sorted(enumerate(round_.example_counts), key=lambda item: -item[1])
            counts = {labels[index]: count for index, count in ranked_counts if count}
            examples = _select_examples(synthetic, round_.round_index) if synthetic else []
            views.append(ExampleRound(round_, mistakes, counts, previous_error, examples, is_multi_label))
        previous_error = round_.error
    return views


def _select_examples(synthetic: SyntheticExamples, round_index: int) -> list[ExampleView]:
    """Take the round's examples from each label in turn, starting with those that have a reason."""
    all_examples = map(ExampleView, synthetic.rows, synthetic.labels, synthetic.reasons, strict=True)
    examples = compress(all_examples, (index == round_index for index in synthetic.round_indices))
    examples_by_label: dict[Any, list[ExampleView]] = {}
    for example in sorted(examples, key=lambda example: not example.reason):
        examples_by_label.setdefault(example.label, []).append(example)
    interleaved = chain.from_iterable(zip_longest(*examples_by_label.values()))
    return list(filter(None, interleaved))[:MAX_EXAMPLE_COUNT]


def format_label(label: Any) -> str:
    """Format a label, or a multi-label prediction as ``prefer predict`` writes it."""
    return ("; ".join(map(str, label)) or "(none)") if isinstance(label, list | tuple) else str(label)
