import numpy as np
from support.fake_backend import open_fake_models
from support.training import build_noisy_scorer, build_rows, fit_texts, predict_texts

from prefer.classifier.decision import DecisionRule
from prefer.classifier.predictor import Predictions, Predictor
from prefer.core.progress import Progress
from prefer.core.results import Status


def test_predict_scores_identical_rows_once():
    classifier = fit_texts(open_fake_models(build_noisy_scorer(1)), *build_rows(2, 10))
    models = open_fake_models(build_noisy_scorer(1))
    assert predict_texts(classifier, models, ["x is 1"] * 50).labels == ["b"] * 50
    assert len(models.backend_factory.score_requests) == 1


def test_predict_reports_progress_in_rows():
    class RecordingProgress(Progress):
        def start_activity(self, activity, total=None):
            self.total, self.step_count = total, 0

        def advance_steps(self, step_count=1):
            self.step_count += step_count

    progress, scorer = RecordingProgress(), build_noisy_scorer(0.7)
    classifier = fit_texts(open_fake_models(scorer), *build_rows(2, 30), method="paper")
    predictor = Predictor(classifier, open_fake_models(scorer, progress=progress))
    predictor.start_progress("Labelling", 12)
    for seed in range(2):
        predictor.predict([(text,) for text in build_rows(2, 6, seed)[0]])
    assert (progress.step_count, progress.total) == (12, 12)


def test_predictions_follow_the_decision_rule():
    probabilities = np.array([[0.7, 0.3], [0.9, 0.1], [np.nan, np.nan]])
    rule, statuses = (
        DecisionRule(("common", "rare"), np.array([0.0, 1.0])),
        [Status.OK, Status.OK, Status.ERROR],
    )
    predictions = Predictions(rule, probabilities, statuses, np.ones(3))
    assert predictions.labels == ["rare", "common", None]
    assert predictions.confidences[:2].tolist() == [0.3, 0.9]
    assert predictions.apply_min_confidence(0.5).statuses == [Status.UNSURE, Status.OK, Status.ERROR]
    assert repr(predictions) == "<Predictions of 3 rows: 2 ok, 1 error>"
    assert predictions.to_frame().loc[0].tolist() == ["rare", 0.3, "ok", 0.7, 0.3]
