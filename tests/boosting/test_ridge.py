import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from prefer.boosting.ridge import PENALTIES, RidgeProblem, fit_ridge


def refit_without(problem, penalty, held_out, row_index):
    """Solve the normal equations on the other rows, at the whole problem's feature scale."""
    weights, is_real = problem.row_weights, np.arange(len(problem.targets)) < problem.real_count
    centered = problem.features.copy()
    for part in (is_real, ~is_real):
        centered[part] -= np.average(centered[part], axis=0, weights=weights[part])
    scaled = problem.features / np.sqrt(np.average(centered**2, axis=0, weights=weights).sum())
    kept = np.setdiff1d(np.arange(len(weights)), held_out)
    design = np.column_stack([scaled, is_real, ~is_real])[kept]
    penalties = np.diag([penalty] * scaled.shape[1] + [0, 0])
    gram = design.T * weights[kept] @ design + penalties
    coefficients = np.linalg.solve(gram, design.T * weights[kept] @ problem.targets[kept])[:-2]
    real_kept = kept[kept < problem.real_count]
    return (
        scaled[row_index] - np.average(scaled[real_kept], axis=0, weights=weights[real_kept])
    ) @ coefficients


@given(real_count=st.integers(7, 12), width=st.integers(1, 20), seed=st.integers(0, 999))
def test_fit_ridge_out_of_fold_equals_refitting_without_the_group_and_its_examples(real_count, width, seed):
    rng, row_count = np.random.default_rng(seed), real_count + 5
    holdouts = [np.array([0, 1, 2, real_count, real_count + 1]), np.array([3, real_count + 1])]
    targets = np.eye(3)[np.arange(row_count) % 3]
    problem = RidgeProblem(
        rng.normal(size=(row_count, width)), targets, rng.uniform(0.2, 1, row_count), real_count, holdouts
    )
    held_out_sets = [holdouts[0]] * 3 + [holdouts[1]] + [[index] for index in range(4, real_count)]
    out_of_fold = fit_ridge(problem, standardize=False).out_of_fold
    assert any(
        np.allclose(
            out_of_fold,
            [refit_without(problem, penalty, rows, k) for k, rows in enumerate(held_out_sets)],
            atol=1e-6,
        )
        for penalty in PENALTIES
    )
