"""Language identification that errs towards the expected languages. Codes are ISO 639."""

import re
from collections.abc import Collection
from functools import cache
from itertools import chain, groupby
from typing import Any

from prefer.core.task import Row

ENGLISH = "en"

_MIN_ODDS = 150  # against the likeliest expected language; English fragments, slang and code stay below it
_SAMPLE_LENGTH = 1000  # characters; more adds time and no accuracy
_MAX_NAME_WORD_COUNT = 5
_NOT_A_LANGUAGE = "zxx"
_PUNCTUATION = ".,;:!?\"'()¿¡“”„«»…"
_ASCII_WORD = re.compile(r"[A-Za-z]+(?:['-][A-Za-z]+)*")
_REPETITION = re.compile(r"([A-Za-z]{1,2})\1{2,}")  # as in "hahaha" and "nooo"
# Frequent in English and rare elsewhere, unlike "is", "to", "of" or "was".
_ENGLISH_FUNCTION_WORD = re.compile(
    r"(?<!\S)(?:the|and|you|your|that|this|with|what|they|their|it|not|from|how|who|why|when|where|which|there"
    r"|would|should|does|did|been|were|about|she|his|please)\b",
    re.IGNORECASE,
)
_MAX_CHARACTERS_PER_FUNCTION_WORD = 80  # English prose has one in about 30


def detect_unexpected_language(row: Row, expected_languages: Collection[str] = (ENGLISH,)) -> str | None:
    """Return the language of ``row`` if it is clearly none of ``expected_languages``, and otherwise None."""
    text = " ".join(cell[:_SAMPLE_LENGTH] for cell in row)
    function_word_count = len(_ENGLISH_FUNCTION_WORD.findall(text))
    if ENGLISH in expected_languages and function_word_count * _MAX_CHARACTERS_PER_FUNCTION_WORD >= len(text):
        return None
    if not (words := _extract_words(text)):
        return None
    ranking: list[tuple[str, float]] = _load_identifier().rank(" ".join(words))
    language, probability = ranking[0]
    expected_probability = max((value for code, value in ranking if code in expected_languages), default=0.0)
    is_unexpected = language != _NOT_A_LANGUAGE and probability > _MIN_ODDS * expected_probability
    return language if is_unexpected else None


def _extract_words(text: str) -> list[str]:
    """Omit names: a short text all in title case, and runs of such words after the first word."""
    tokens = (token.strip(_PUNCTUATION) for token in _REPETITION.sub(r"\1", text).split())
    runs = [list(run) for _, run in groupby(filter(_is_word, tokens), str.istitle)]
    if len(runs) == 1 and runs[0][0].istitle() and len(runs[0]) <= _MAX_NAME_WORD_COUNT:
        return []
    later_runs = (run for run in runs[1:] if len(run) == 1 or not run[0].istitle())
    return list(chain(*runs[:1], *later_runs))


def _is_word(token: str) -> bool:
    """Exclude URLs, paths, identifiers, numbers and emoticons. A script without spaces has long tokens."""
    if token.isascii():
        return _ASCII_WORD.fullmatch(token) is not None
    return 3 * sum(map(str.isalpha, token)) >= len(token)  # combining marks and punctuation are the rest


@cache
def _load_identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
