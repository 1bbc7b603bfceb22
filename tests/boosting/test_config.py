import pytest
from support.fake_backend import open_fake_models
from support.training import build_config, build_noisy_scorer, build_rows, build_set

from prefer import InputError
from prefer.boosting import FitConfig, fit_classifier
from prefer.classifier.serialization import load_classifier, save_classifier
from prefer.forecast.fit import estimate_fit_cost


@pytest.mark.parametrize(
    ("parameters", "pattern"),
    [
        ({"round_count": -1}, r"n_rounds \(--rounds\) must be an integer from 0 to 100, got -1"),
        ({"method": "best"}, "method must be one of calibrated, paper, got 'best'"),
        ({"confidence_threshold": "high"}, "gate must be a confidence from 0 to 1, got 'high'"),
        ({"bagging": "voting"}, "Set the method to paper"),
    ],
)
def test_fit_config_names_the_invalid_parameter(parameters, pattern):
    with pytest.raises(InputError, match=pattern):
        FitConfig(**parameters)


def test_from_classifier_restores_the_config_of_a_saved_fit(tmp_path):
    config = build_config(method="paper", round_count=1, seed=7, bagging="none", reason_count=3)
    result = fit_classifier(build_set(*build_rows(2, 10)), config, open_fake_models(build_noisy_scorer(0.8)))
    save_classifier(result.classifier, tmp_path / "model.prefer")
    assert FitConfig.from_classifier(load_classifier(tmp_path / "model.prefer")) == config


@pytest.mark.parametrize("function", [fit_classifier, estimate_fit_cost])
def test_dry_run_and_fit_reject_the_same_input(function):
    training_set = build_set(*build_rows(2, 10), unlabeled_rows=[("text",)])
    with pytest.raises(InputError, match="method='paper' cannot use unlabeled rows"):
        function(training_set, build_config(method="paper"), open_fake_models(build_noisy_scorer(1)))
