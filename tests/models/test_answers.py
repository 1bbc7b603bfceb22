import pytest

from prefer.models.answers import AnswerMatcher


@pytest.mark.parametrize(
    ("offered", "text", "index"),
    [
        (["not spam", "spam"], "NOT_SPAM", 0),
        (["not spam", "spam"], "**Spam**.", 1),
        (["C", "C++", "C#"], "c#", 2),
        (["US", "us"], "us", 1),
        (["US", "us"], "Us", None),
        (["1", "2"], "-1", None),
        (["15", "2"], "1.5", None),
        (["spam", "ham"], "spa", None),
    ],
)
def test_find_index_matches_only_unambiguous_variants(offered, text, index):
    assert AnswerMatcher(offered).find_index(text) == index
