import numpy as np

from prefer.classifier.novelty import fit_novelty_detector


def build_embeddings(rng, topic, row_count):
    """Unit vectors that mostly lie along axis 0, by a varying amount, as e5's do."""
    vectors = rng.normal(scale=0.05, size=(row_count, 64)) + 0.5 * np.eye(64)[topic]
    vectors[:, 0] = rng.uniform(1, 3, row_count)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def test_detector_ignores_the_direction_that_all_texts_share():
    rng = np.random.default_rng(0)
    rows, targets = build_embeddings(rng, 1, 50), np.ones((50, 1), dtype=bool)
    background = np.vstack([build_embeddings(rng, topic, 1) for topic in range(10, 22)])
    familiar, unfamiliar = build_embeddings(rng, 1, 300), build_embeddings(rng, 2, 300)

    detector = fit_novelty_detector(rows, targets, background)
    without_background = fit_novelty_detector(rows, targets, background[:0])

    assert detector.flag_rows(familiar).mean() < 0.05
    assert detector.flag_rows(unfamiliar).mean() > 0.95
    assert without_background.flag_rows(unfamiliar).mean() < 0.9
