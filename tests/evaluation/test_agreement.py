import numpy as np
import pytest

from prefer.evaluation.agreement import MISSING_INDEX, compute_agreement, compute_alpha, compute_kappa


def parse_ratings(*raters):
    return np.array([[MISSING_INDEX if digit == "." else int(digit) for digit in rater] for rater in raters])


def test_compute_alpha_matches_the_published_example():
    # Krippendorff's example of four raters and twelve units, with the values shifted to start at 0.
    ratings = parse_ratings("012210301...", "0122113014.2", ".2221231140.", "01221330140.")
    assert compute_alpha(ratings) == pytest.approx(0.743, abs=5e-4)
    assert compute_alpha(ratings, scale_size=5) == pytest.approx(0.815, abs=5e-4)


@pytest.mark.parametrize("raters", [("000", "000"), ("01..", "..01")])
def test_compute_alpha_is_undefined_without_variation_or_common_rows(raters):
    assert compute_alpha(parse_ratings(*raters)) is None


def test_compute_kappa_keeps_the_distance_across_an_absent_class():
    # The mean squared distance is 4/3 as observed, and (0+9+9 + 1+4+4 + 9+0+0)/9 = 4 by chance.
    assert compute_kappa(*parse_ratings("013", "033"), scale_size=4) == pytest.approx(1 - (4 / 3) / 4)


def test_compute_kappa_ranks_a_failed_prediction_farthest_and_skips_labels_outside_the_scale():
    actual = compute_kappa(np.array([0, 1, 2, 0, 2, 3]), np.array([0, 1, 2, -1, -1, 1]), scale_size=3)
    assert actual == pytest.approx(compute_kappa(*parse_ratings("01202", "01220"), scale_size=3))


def test_compute_agreement_compares_pairs_on_their_common_rows():
    coders = dict(zip("abc", parse_ratings("0011.", "0111.", "....1"), strict=True))
    agreement = compute_agreement(coders, np.array([0, 0, 1, -1, 1]), None)
    (pair,) = agreement.coder_pairs
    assert (pair.coder, pair.other_coder, pair.row_count, pair.observed, pair.kappa) == (
        "a",
        "b",
        4,
        0.75,
        0.5,
    )
    assert pair.alpha == agreement.coder_alpha == pytest.approx(1 - 7 * 2 / 30)
    assert [(pair.coder, pair.observed) for pair in agreement.model_pairs] == [
        ("a", 0.75),
        ("b", 0.5),
        ("c", 1),
    ]
    assert agreement.model_pairs[0].kappa == pytest.approx((0.75 - 0.375) / (1 - 0.375))
    assert agreement.model_pairs[2].kappa is None
