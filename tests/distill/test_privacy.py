import re
import time

import numpy as np
import pytest
from support.tickets import TEAMS, generate_tickets

from prefer.classifier.decision import DecisionRule
from prefer.classifier.ngrams import MAX_BUCKETS, hash_ngrams
from prefer.core.duplicates import group_near_duplicates
from prefer.core.progress import Progress
from prefer.distill import privacy
from prefer.distill.student import train_student

CARD_NUMBER = "4929738105266413"
TICKET = f"You charged my card {CARD_NUMBER} twice on Monday, says Zanzibar"
UNRELATED_TEMPLATES = [
    "refund {} now",
    "is {} still valid?",
    "I typed {} and it failed",
    "remove {}",
    "{} was stolen",
]


def train_active_buckets(extra_texts, is_grouped=True):
    tickets = [*generate_tickets(60, seed=1), *((text, "billing") for text in extra_texts)]
    rows = [(text,) for text, _ in tickets]
    groups = group_near_duplicates(rows) if is_grouped else np.arange(len(rows))
    targets = np.eye(3)[[TEAMS.index(team) for _, team in tickets]]
    (stage,) = train_student(rows, groups, targets, DecisionRule(TEAMS), Progress()).stages
    return set(stage.extractor.active_buckets.astype(int).tolist())


def compute_buckets(text):
    return set(hash_ngrams([(text,)], MAX_BUCKETS).indices.tolist())


def recover_numbers(active_buckets, digit_count=16):
    """Chain the digit 4-grams that the student has, and confirm each result by its word bucket."""
    fourgrams = [f"{number:04}" for number in range(10_000)]
    matrix = hash_ngrams([(f"x{fourgram}x",) for fourgram in fourgrams], MAX_BUCKETS)
    active_counts = np.add.reduceat(np.isin(matrix.indices, list(active_buckets)), matrix.indptr[:-1])
    known_fourgrams = {fourgrams[index] for index in np.flatnonzero(active_counts)}
    guesses = known_fourgrams
    for _ in range(digit_count - 4):
        guesses = {
            guess + digit
            for guess in guesses
            for digit in "0123456789"
            if guess[-3:] + digit in known_fourgrams
        }
    return {guess for guess in guesses if len(compute_buckets(guess) - active_buckets) <= 1}


@pytest.fixture
def without_masking(monkeypatch):
    monkeypatch.setattr(privacy, "_IDENTIFIER", re.compile("(?!)"))


def test_recover_numbers_succeeds_without_the_protection(without_masking, monkeypatch):
    monkeypatch.setattr(privacy, "MIN_SUPPORTING_GROUPS", 2)
    assert recover_numbers(train_active_buckets([TICKET, f"Re: {TICKET}"], is_grouped=False)) == {CARD_NUMBER}


def test_train_student_hides_a_number_in_a_ticket_and_its_reply():
    assert recover_numbers(train_active_buckets([TICKET, f"Re: {TICKET}"])) == set()


def test_train_student_counts_a_thread_as_one_source(without_masking):
    thread = [
        TICKET,
        f"Re: {TICKET}",
        f"Any news?\n> {TICKET}",
        f"{TICKET}\nRegards, Ann",
        TICKET.replace("Monday", "Friday"),
    ]
    assert recover_numbers(train_active_buckets(thread, is_grouped=False)) == {CARD_NUMBER}
    active_buckets = train_active_buckets(thread)
    assert recover_numbers(active_buckets) == set()
    assert not compute_buckets("Zanzibar") & active_buckets


@pytest.mark.parametrize(
    "identifier",
    [
        CARD_NUMBER,
        "4929 7381 0526 6413",
        "4929-7381-0526-6413",
        "４９２９７３８１０５２６６４１３",
        "٤٩٢٩٧٣٨١٠٥٢٦",
        "+44 (20) 79 46 09 58",
        "192.0.2.17",
        "2001:db8::ff00:42:8329",
        "josé.baker@example.com",
        "@jbaker",
        "https://example.com/reset/zanzibar?user=baker",
        "intranet.example.org/baker",
        "sk-test-Zq8vLmN3xTbaKeRw",
        "QwErTyUiOpAsDfGhJkLzXcVbNm",
        "GB82WEST12345698765432",
        "Password: zanzibar",
        "221b Baker Street",
    ],
)
def test_train_student_hides_an_identifier_in_many_unrelated_rows(identifier, monkeypatch):
    texts = [template.format(identifier) for template in UNRELATED_TEMPLATES]
    assert not compute_buckets(identifier) & train_active_buckets(texts, is_grouped=False)
    monkeypatch.setattr(privacy, "_IDENTIFIER", re.compile("(?!)"))
    assert compute_buckets(identifier) & train_active_buckets(texts, is_grouped=False)


def test_train_student_needs_three_unrelated_rows_for_a_word():
    texts = [template.format("zanzibar") for template in UNRELATED_TEMPLATES]
    assert not compute_buckets("zanzibar") & train_active_buckets(texts[:2])
    assert len(compute_buckets("zanzibar") & train_active_buckets(texts[:3])) >= 7


@pytest.mark.parametrize(
    "text", ["error 502 after 3 tries, e.g. on windows 11", "送餐用了2小时", "log-in is broken.it hangs"]
)
def test_mask_identifiers_keeps_ordinary_text(text):
    assert privacy.mask_identifiers(text) == text


@pytest.mark.parametrize("unit", ["a", "a.", "a-", "1 a ", "é", "a:", "key "])
def test_mask_identifiers_takes_linear_time(unit):
    start_time = time.process_time()
    privacy.mask_identifiers(unit * 50_000)
    assert time.process_time() - start_time < 3
