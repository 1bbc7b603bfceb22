"""The report's charts as plain data. Both axes run from 0 to 1, and the template scales them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from prefer.classifier.record import FitRecord
from prefer.core.results import Interval
from prefer.evaluation.evaluation import Evaluation
from prefer.evaluation.scores import CalibrationBin, compute_calibration_bins
from prefer.evaluation.threshold import Threshold

_PERCENT_TICKS = [(fraction, f"{fraction:.0%}") for fraction in (0, 0.25, 0.5, 0.75, 1)]
_MAX_CATEGORY_TICK_COUNT = 6  # more stage names would overlap
_MAX_MARKER_COUNT = 7  # a longer coverage curve is drawn as a plain line


class Point(NamedTuple):
    """A data point. One without a ``tooltip`` has no marker."""

    x: float
    y: float
    tooltip: str = ""
    interval: Interval | None = None


class Series(NamedTuple):
    """A named line."""

    name: str
    css_class: str  # "primary", "secondary" or "reference"
    points: Sequence[Point]
    show_markers: bool = True


class Chart(NamedTuple):
    """A line chart."""

    x_title: str
    y_title: str
    x_ticks: Sequence[tuple[float, str]]
    series: Sequence[Series]

    @property
    def y_ticks(self) -> list[float]:
        """Round values from below the lowest point up to 1."""
        points = (point for series in self.series for point in series.points)
        minimum = min((point.interval.low if point.interval else point.y for point in points), default=0)
        step = 0.2 if minimum < 0.5 else 0.1 if minimum < 0.8 else 0.05
        step_count = max(2, math.ceil(round((1 - minimum) / step, 9)))
        return [1 - step * index for index in range(step_count, -1, -1)]


def build_stage_chart(stage_names: Sequence[str], evaluation: Evaluation) -> Chart:
    """Plot the test scores after each stage."""
    names = evaluation.score_names
    scores = {name: [getattr(stage, key) for stage in evaluation.stages] for key, name in names.items()}
    return _build_category_chart("Score on the test rows", stage_names, scores)


def build_round_chart(record: FitRecord, score_name: str) -> Chart | None:
    """Plot the training accuracy of each accepted round, or return None if there is none."""
    scores = {
        f"Round {round_.round_index}": 1 - round_.error
        for round_ in record.rounds
        if round_.is_accepted and round_.error is not None
    }
    if not scores:
        return None
    is_paper = record.method == "paper"
    name = "Each prompt's weighted accuracy" if is_paper else f"Out-of-fold {score_name.lower()}"
    return _build_category_chart("Score on the training rows", list(scores), {name: list(scores.values())})


def build_calibration_chart(evaluation: Evaluation) -> Chart:
    """Plot the reliability diagram, for a multi-label task also that of all labels' probabilities."""
    name = "Label sets" if evaluation.is_multi_label else "Test rows"
    series = [
        Series("Perfect calibration", "reference", [Point(0, 0), Point(1, 1)]),
        Series(name, "primary", list(map(_build_calibration_point, evaluation.calibration))),
    ]
    if evaluation.is_multi_label:
        probabilities = evaluation.predictions.probabilities
        is_true = evaluation.outcomes.true_indicators[:, : probabilities.shape[1]]
        bins = compute_calibration_bins(probabilities.ravel(), is_true.ravel())
        series.append(Series("Single labels", "secondary", list(map(_build_calibration_point, bins))))
    return Chart("Confidence", "Fraction correct", _PERCENT_TICKS, series)


def _build_calibration_point(bin_: CalibrationBin) -> Point:
    tooltip = f"Confidence {bin_.confidence:.0%}: {bin_.accuracy.value:.0%} of {bin_.row_count:,} correct"
    return Point(bin_.confidence, bin_.accuracy.value, tooltip, bin_.accuracy)


def build_coverage_chart(evaluation: Evaluation, threshold: Threshold) -> Chart:
    """Plot accuracy against coverage, with the target and the selected threshold."""
    points = []
    for item in evaluation.coverage:
        tooltip = f"Threshold {item.min_confidence:g}: accuracy {item.accuracy:.0%}"
        points.append(Point(item.coverage, item.accuracy, tooltip))
    series = [
        Series("Target", "reference", [Point(0, threshold.target), Point(1, threshold.target)]),
        Series("Test rows", "primary", points, show_markers=len(points) <= _MAX_MARKER_COUNT),
    ]
    if threshold.coverage and threshold.accuracy:
        point = Point(threshold.coverage.value, threshold.accuracy, f"{threshold.min_confidence:g}")
        series.append(Series("Threshold", "secondary", [point]))
    y_title = evaluation.score_names["accuracy"]
    return Chart("Coverage, most confident rows first", y_title, _PERCENT_TICKS, series)


def _build_category_chart(y_title: str, categories: Sequence[str], scores: dict[str, list[float]]) -> Chart:
    """Plot the first two series of ``scores``, which have one value for each category."""
    ticks = [((index + 0.5) / len(categories), name) for index, name in enumerate(categories)]
    series = []
    for (name, values), css_class in zip(scores.items(), ("primary", "secondary"), strict=False):
        points = [Point(x, y, f"{category}: {y:.1%}") for (x, category), y in zip(ticks, values, strict=True)]
        series.append(Series(name, css_class, points))
    return Chart("", y_title, ticks[:: math.ceil(len(ticks) / _MAX_CATEGORY_TICK_COUNT)], series)
