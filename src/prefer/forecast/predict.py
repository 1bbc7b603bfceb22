"""The cost of labelling rows, estimated from a sample with no model call."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress, takewhile

from prefer.classifier.ensemble import Stage
from prefer.classifier.features import PromptScores, TextEmbedding
from prefer.classifier.predictor import Predictor
from prefer.core.task import Row
from prefer.forecast.ranges import Forecast
from prefer.forecast.requests import forecast_embeddings, forecast_scores

_DEFAULT_CONDITIONAL_FRACTION = 0.5  # the middle of the range, for a classifier that recorded no call rate


def estimate_predict_cost(
    predictor: Predictor, sample: list[Row], row_count: int
) -> tuple[Forecast, Forecast]:
    """Return the bounds and the expected cost of predicting ``row_count`` rows that resemble ``sample``.

    The bounds run from every row exiting early to none doing so. The expectation follows the number of calls
    per row that the fit recorded.
    """
    forecasts, request_counts = {False: Forecast(), True: Forecast()}, {False: 0, True: 0}
    stages, rows = _apply_model_free_stages(predictor, sample)
    for is_conditional, forecast, request_count in _forecast_stages(predictor, stages, rows):
        forecasts[is_conditional] += forecast
        request_counts[is_conditional] += request_count
    fraction, calls_per_row = _DEFAULT_CONDITIONAL_FRACTION, predictor.classifier.record.calls_per_row
    if calls_per_row is not None and request_counts[True]:
        conditional_count = calls_per_row * len(sample) - request_counts[False]
        fraction = min(max(conditional_count / request_counts[True], 0), 1)
    required, conditional, scale = forecasts[False], forecasts[True], row_count / max(len(sample), 1)
    bounds, expected = required + conditional.scale_by(0, 1), required + conditional.scale_by(fraction)
    return bounds.scale_by(scale), expected.scale_by(scale)


def _apply_model_free_stages(predictor: Predictor, rows: list[Row]) -> tuple[Sequence[Stage], list[Row]]:
    """Run a cascade's leading student. Return the remaining stages, and the rows that reach them."""
    classifier = predictor.classifier
    free_stages = tuple(takewhile(lambda stage: stage.extractor.model_spec is None, classifier.stages))
    remaining_stages = classifier.stages[len(free_stages) :]
    if not free_stages or not remaining_stages:
        return remaining_stages, rows
    # A repeat of the last free stage stands in for the first paid one: the depths show which rows reach it.
    probe = Predictor(replace(classifier, stages=(*free_stages, free_stages[-1])), predictor.models)
    return remaining_stages, list(compress(rows, probe.predict(rows).depths > len(free_stages)))


def _forecast_stages(
    predictor: Predictor, stages: Sequence[Stage], rows: list[Row]
) -> Iterator[tuple[bool, Forecast, int]]:
    """For each pass over ``rows``, yield whether a row may skip it, its forecast and its unchunked calls."""
    models, fields, follows_exit = predictor.models, predictor.classifier.task.fields, False
    for index, stage in enumerate(stages):
        extractor = stage.extractor
        is_shared = any(extractor == earlier.extractor for earlier in stages[:index])  # as in a cascade
        if isinstance(extractor, TextEmbedding) and rows and not is_shared:
            texts = ["\n".join(chunk) for row in rows for chunk in extractor.split_row(row)]
            forecast = forecast_embeddings(models, extractor.model_spec, texts, None, extractor.instruction)
            yield follows_exit, forecast, 0
        elif spec := extractor.model_spec:
            projection = extractor.hidden_state_projection if isinstance(extractor, PromptScores) else None
            requests = [request for row in rows for request in extractor.build_requests(fields, row)]
            chunk_count = sum(len(extractor.split_row(row)) for row in rows)
            for is_gated in (False, True):  # a vote sends its backward prompt only for uncertain rows
                batch = [x for x in requests if (x.backward and extractor.kind == "vote") == is_gated]
                if batch:
                    forecast = forecast_scores(models, spec, batch, projection)
                    yield follows_exit or is_gated, forecast, len(batch) * len(rows) // chunk_count
        follows_exit = follows_exit or stage.exit_margin is not None
