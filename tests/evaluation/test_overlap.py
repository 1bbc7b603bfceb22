import numpy as np
import pytest

from prefer.core.fingerprint import compute_fingerprint
from prefer.evaluation.overlap import find_training_rows

TRAINING_TEXTS = [f"The nurse on ward {number} explained everything clearly." for number in range(40)]
NEW_TEXTS = [f"I waited {number} minutes before anybody came to see me." for number in range(100)]


def find_overlap(test_texts, training_texts):
    fingerprints = tuple({compute_fingerprint((text,)) for text in training_texts})
    mask = find_training_rows([(text,) for text in test_texts], fingerprints)
    return [test_texts[index] for index in np.flatnonzero(mask)]


@pytest.mark.parametrize(
    ("answer", "count"),
    [
        ("Did not answer", 1),
        ("Did not answer", 2),
        ("Did not answer", 30),
        ("Нет ответа", 1),
        ("The respondent preferred not to answer this question.", 3),
    ],
)
def test_find_training_rows_ignores_a_stock_answer_but_not_real_overlap(answer, count):
    test_texts = [*NEW_TEXTS, *[answer] * count, *TRAINING_TEXTS[:2]]
    assert find_overlap(test_texts, [*TRAINING_TEXTS, answer]) == TRAINING_TEXTS[:2]


def test_find_training_rows_reports_every_row_of_the_training_file():
    texts = [*TRAINING_TEXTS, *["Did not answer"] * 5]
    assert find_overlap(texts, texts) == texts


def test_find_training_rows_reports_overlap_in_a_file_with_every_row_repeated():
    assert find_overlap([*NEW_TEXTS, TRAINING_TEXTS[0]] * 3, TRAINING_TEXTS) == [TRAINING_TEXTS[0]] * 3


def test_find_training_rows_reports_more_short_matches_than_chance_explains():
    texts = [f"Where is order {number}?" for number in range(200)]
    assert find_overlap(texts[40:], texts[:50]) == texts[40:50]


def test_find_training_rows_measures_text_without_spaces_by_its_encoded_length():
    text = "病房里的护士把所有事情都解释得很清楚"
    assert find_overlap([*NEW_TEXTS, text], [*TRAINING_TEXTS, text]) == [text]


@pytest.mark.parametrize("seed", range(5))
def test_find_training_rows_ignores_independent_draws_of_short_answers(seed):
    rng = np.random.default_rng(seed)
    training_texts, test_texts = ([f"answer {rank}" for rank in rng.zipf(1.3, size)] for size in (100, 200))
    assert len(set(training_texts) & set(test_texts)) > 5
    assert find_overlap(test_texts, training_texts) == []
