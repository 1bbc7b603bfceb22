import pytest
from support.remote import parse_confidences


@pytest.mark.parametrize(
    "text",
    [
        '{"reason": "It sells {things}.", "confidences": {"spam": 80, "not spam": 20}}',
        'Sure! {"reason": "x", "Spam": 0.8, "not_spam": 0.2} Hope that helps.',
        "It sells things.\n- spam: 80%\n- **not spam**: 20%",
    ],
)
def test_parse_stated_scores_accepts_common_formats(text):
    assert parse_confidences(text) == pytest.approx([0.8, 0.2])


@pytest.mark.parametrize(
    "text",
    [
        '{"confidences": {"spam": 10, "phishing": 90}}',
        '{"answer": "phishing", "confidences": {"spam": 10}}',
        '{"confidences": {"spam": 0, "not spam": 0}}',
        '{"confidences": {"spam": NaN}}',
        '{"confidences": {"spam": 900}}',
        '{"confidences": {"spam": "high"}}',
        "spam",
    ],
)
def test_parse_stated_scores_rejects_unusable_confidences(text):
    assert parse_confidences(text) is None


def test_parse_stated_scores_breaks_ties_and_allows_zero_backward_confidences():
    assert (
        parse_confidences('{"answer": "not spam", "confidences": {"spam": 50, "not spam": 50}}').argmax() == 1
    )
    assert parse_confidences('{"confidences": {"spam": 0, "not spam": 0}}', backward=True).max() < 0.01
