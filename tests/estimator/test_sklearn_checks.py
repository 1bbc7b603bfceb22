"""scikit-learn's estimator checks. Their numeric rows are read as text."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks
from support.fake_backend import open_fake_models

from prefer import PreferClassifier

MESSAGE_MISMATCH = "The input is rejected with a ValueError, but not in scikit-learn's wording."
EXPECTED_FAILURES = {
    "check_classifiers_train": "It requires 0.83 accuracy on numeric blobs, which have no meaning as text.",
    "check_classifiers_regression_target": MESSAGE_MISMATCH,
    "check_complex_data": MESSAGE_MISMATCH,
    "check_estimators_empty_data_messages": MESSAGE_MISMATCH,
    "check_fit2d_predict1d": MESSAGE_MISMATCH,
    "check_n_features_in_after_fitting": MESSAGE_MISMATCH,
    "check_supervised_y_2d": "A one-column y is accepted without DataConversionWarning.",
    "check_fit1d": "A one-dimensional X is valid: it is a sequence of texts.",
}


class TwoDimensionalClassifier(PreferClassifier):
    """With the ``one_d_array`` tag, most checks flatten X and then fail in their own indexing of it."""

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.one_d_array = False
        return tags

    def open_models(self):
        return open_fake_models(lambda request: [1 / len(request.answers)] * len(request.answers))


@pytest.mark.filterwarnings("ignore::prefer.PreferWarning")
@parametrize_with_checks(
    [TwoDimensionalClassifier("Which class?", model="fake", embedder="none", n_rounds=0)],
    expected_failed_checks=lambda estimator: EXPECTED_FAILURES,
    xfail_strict=True,
)
def test_estimator_passes_check(estimator, check):
    check(estimator)
