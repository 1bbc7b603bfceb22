import random
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prefer.core.duplicates import group_near_duplicates

TICKET = "The parcel with order 58213 arrived crushed and two glasses were broken."
UNRELATED_TEXTS = [
    "My card was charged twice.",
    "The parcel never arrived.",
    "我想修改收货地址",
    "Где мой заказ?",
]


def group_texts(texts):
    return group_near_duplicates([(text,) for text in texts]).tolist()


def generate_sentences(sentence_count, word_count, seed=0):
    generator = random.Random(seed)
    vocabulary = ["".join(generator.choices("abcdefghijklmnop", k=6)) for _ in range(3000)]
    return [" ".join(generator.choices(vocabulary, k=word_count)) for _ in range(sentence_count)]


@pytest.mark.parametrize(
    ("original", "copy"),
    [
        (TICKET, TICKET),
        (TICKET, f"  {TICKET.upper().replace(' ', '\t')}\n"),
        ("Refund?", "RE: Fwd: refund"),
        (TICKET, f"{TICKET}\n--\nKind regards, Ann Lee, Head of Purchasing, Example Ltd"),
        (TICKET, f"Is there any news? I have waited a week now.\n\nOn Monday Ann wrote:\n> {TICKET}"),
        (f"{TICKET} Thanks, Bob", f"{TICKET} Regards, Ann Lee"),
        (TICKET, TICKET.replace("58213", "7")),
        (TICKET, TICKET.replace("glasses", "plates")),
        ("外卖送了两个小时才到，汤全洒了", "回复：外卖送了三个小时才到，汤全洒了"),
        ("Посылка пришла помятой, и два стакана разбиты", "посылка пришла помятой, и три стакана разбиты"),
        ("मेरा पार्सल दो दिन से नहीं आया है", "मेरा पार्सल चार दिन से नहीं आया है"),
        (
            "وصل الطرد متأخرا وكان الصندوق مكسورا تماما",
            "وصل الطرد متأخرا وكان الصندوق مكسورا تماما، شكرا أحمد",
        ),
    ],
)
def test_group_near_duplicates_joins_copies(original, copy):
    assert group_texts([original, *UNRELATED_TEXTS, copy]) == [0, 1, 2, 3, 4, 0]


@pytest.mark.parametrize(
    "texts",
    [
        ["good", "not good"],
        ["👍", "👎"],
        [":)", ":("],
        ["order 1234", "order 5678"],
        ["thanks", f"thanks {TICKET}"],
    ],
)
def test_group_near_duplicates_separates_short_distinct_rows(texts):
    assert group_texts(texts) == [0, 1]


def test_group_near_duplicates_joins_a_thread_and_many_changed_identifiers():
    thread = [TICKET]
    for sentence in generate_sentences(4, 20):
        thread.append(f"{sentence}\n> {thread[-1]}")
    notices = [f"Your payment of invoice {10_000 + index} is overdue" for index in range(40)]
    assert group_texts([*thread, *notices]) == [0] * 5 + [1] * 40


@pytest.mark.parametrize(("row_count", "word_count"), [(4, 12), (50, 3), (300, 1)])
def test_group_near_duplicates_ignores_boilerplate(row_count, word_count):
    (disclaimer,) = generate_sentences(1, 100, seed=1)
    texts = [
        f"{sentence} {disclaimer}" for sentence in dict.fromkeys(generate_sentences(row_count, word_count))
    ]
    assert group_texts([*texts, f"Re: {texts[0]}"]) == [*range(len(texts)), 0]


def test_group_near_duplicates_ignores_a_form_that_a_minority_of_rows_use():
    (form,) = generate_sentences(1, 100, seed=1)
    texts = [f"{title} {form}" for title in generate_sentences(14, 4, seed=2)] + generate_sentences(286, 20)
    assert group_texts(texts) == list(range(300))


def test_group_near_duplicates_joins_a_text_inside_different_boilerplate():
    footers = generate_sentences(2, 60, seed=1)
    sentences = generate_sentences(40, 12)
    texts = [f"{sentence} {footers[index % 2]}" for index, sentence in enumerate(sentences)]
    assert group_texts([*texts, f"{sentences[0]} {footers[1]}"]) == [*range(40), 0]


def test_group_near_duplicates_bounds_a_chain_of_edits():
    words = generate_sentences(1, 410)[0].split()
    groups = group_texts([" ".join(words[start : start + 10]) for start in range(400)])
    assert 1 < np.bincount(groups).max() <= 30


def test_group_near_duplicates_scales_to_many_similar_rows():
    texts = [f"My name is {name} and the order never arrived" for name in generate_sentences(20_000, 2)]
    start_time = time.process_time()
    groups = group_texts(texts)
    assert time.process_time() - start_time < 10
    assert max(groups) > 10_000


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(*[st.text(st.sampled_from("ab 1,猫\udc00"), max_size=30)] * 2), max_size=12))
def test_group_near_duplicates_numbers_groups_by_first_appearance(rows):
    groups = group_near_duplicates(rows + rows).tolist()
    assert groups[: len(rows)] == groups[len(rows) :] == group_near_duplicates(rows).tolist()
    assert list(dict.fromkeys(groups)) == list(range(len(set(groups))))
