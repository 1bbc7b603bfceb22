"""The report's opening summary: accuracy against the baseline, its interval, and the cost."""

from decimal import Decimal
from typing import Literal, NamedTuple

from prefer.classifier.ensemble import Classifier
from prefer.core.formatting import format_count
from prefer.core.results import Interval, Usage
from prefer.evaluation.evaluation import Evaluation
from prefer.evaluation.metrics import get_score_names
from prefer.evaluation.scores import Baseline
from prefer.models.config import is_remote_model
from prefer.report.example_rounds import format_label
from prefer.report.rendering import format_score, get_fit_baseline, get_fit_estimates

_COST_ROW_COUNT = 1000
_TEST_ADVICE = "Pass prefer report a file of held-out labelled rows to test it."

Rating = Literal["good", "uncertain", "poor"]


class Tile(NamedTuple):
    """One headline figure."""

    title: str
    value: str
    caption: str


class Summary(NamedTuple):
    """The content of the report's first section."""

    rating: Rating
    headline: str
    comparison: str
    tiles: tuple[Tile, ...]


def build_summary(classifier: Classifier, evaluation: Evaluation | None, usage: Usage | None) -> Summary:
    """Summarize ``evaluation``, or else the fit's estimate."""
    names = get_score_names(classifier.task.is_multi_label)
    cost_tile, scores = _build_cost_tile(classifier, evaluation, usage), get_fit_estimates(classifier)
    baseline, source = get_fit_baseline(classifier), "estimated during the fit, with no test file"
    if evaluation:
        scores, baseline = {key: getattr(evaluation, key) for key in names}, evaluation.baseline
        source = f"from {format_count(evaluation.row_count, 'test row')}"
    if scores.keys() != names.keys():
        return Summary("uncertain", "This classifier has not been tested.", _TEST_ADVICE, (cost_tile,))
    key = "micro_f1" if classifier.task.is_multi_label else "accuracy"
    rating, comparison = _compare_with_baseline(key, scores[key], baseline)
    if evaluation and evaluation.is_training_row.any() and rating == "good":
        rating = "uncertain"
        comparison = "Training rows are among the test rows, so new rows may score lower."
    tiles = [_build_score_tile(key, names.pop(key), scores[key], baseline, f", {source}")]
    tiles += [_build_score_tile(other, name, scores[other], baseline, "") for other, name in names.items()]
    headline = f"Right on about {scores[key].value * 100:.0f} rows in 100."
    if classifier.task.is_multi_label:
        headline = f"Micro-F1 is {scores[key].value:.2f}."
    return Summary(rating, headline, comparison, (*tiles, cost_tile))


def _build_score_tile(key: str, name: str, score: Interval, baseline: Baseline | None, source: str) -> Tile:
    low, high = format_score(score.low, key).rstrip("%"), format_score(score.high, key)
    caption = f"95% interval {low}–{high}{source}."
    if baseline:
        caption += f" Constant baseline: {format_score(getattr(baseline, key), key)}."
    return Tile(name, format_score(score.value, key), caption)


def _compare_with_baseline(key: str, score: Interval, baseline: Baseline | None) -> tuple[Rating, str]:
    if baseline is None:
        return "uncertain", _TEST_ADVICE
    baseline_score = getattr(baseline, key)
    outcome = f"{'is right for' if key == 'accuracy' else 'scores'} {format_score(baseline_score, key)}"
    description = f"always answering “{format_label(baseline.label)}”, which {outcome}."
    if score.low > baseline_score:
        return "good", f"That is clearly better than {description}"
    if score.value > baseline_score:
        return "uncertain", f"More rows are needed to show that this beats {description}"
    return "poor", f"That is no better than {description}"


def _build_cost_tile(classifier: Classifier, evaluation: Evaluation | None, usage: Usage | None) -> Tile:
    title, record = f"Cost for {_COST_ROW_COUNT:,} rows", classifier.record
    if not classifier.model_specs:
        return Tile(title, "$0", "It calls no language model.")
    if evaluation and usage and not evaluation.exceeded_budget:
        calls_per_row, source = usage.calls / evaluation.row_count, "on rows like the test rows"
    else:
        calls_per_row, source = record.calls_per_row or 0, "at the mean cost of the fit's calls"
        usage = record.usage
    call_count = _COST_ROW_COUNT * calls_per_row
    calls = f"about {call_count:,.0f} calls"
    if not any(is_remote_model(spec.name) for spec in classifier.model_specs):
        return Tile(title, "$0", f"It runs on your own machine{f', in {calls}' if call_count else ''}.")
    if not call_count or not usage.calls:
        return Tile(title, "Unknown", "To measure it, pass a test file and a budget that covers it.")
    if usage.cost is None:
        return Tile(title, "Unknown", f"It makes {calls} to a model with no known price. Pass --price.")
    return Tile(title, _format_dollars(call_count * usage.cost / usage.calls), f"For {calls}, {source}.")


def _format_dollars(amount: float) -> str:
    """Show cents, or two significant digits below ten cents."""
    return f"${Decimal(f'{amount:.2g}'):f}" if amount < 0.1 else f"${amount:,.2f}"
