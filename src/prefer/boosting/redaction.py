"""Removal of training text from the writer's output, because saved classifiers are shared.

The rule is an allow-list, as no heuristic tells a name from a word: of the words in the rows that the writer
saw, only function words and the user's own task wording may be saved.
"""

import re
from collections.abc import Iterable

MASK = "[…]"
_CJK = r"\u3040-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"[{_CJK}]|[^\W_{_CJK}]+")
_TOKEN = re.compile(r"[^\s,;!?\"“”()]*[^\s,;:.!?\"“”()]")  # an address or a path is one token
_ADJACENT_MASKS = re.compile(rf"{re.escape(MASK)}(?:\W*?{re.escape(MASK)})+")
_IDENTIFIER = re.compile(r"@|\d\d")
_QUOTATION_LENGTH = 3  # words
_FUNCTION_WORDS = """
    a about after again all also an and any are as at be because been before being between both but by can
    cannot could d did didn do does doesn don each even for from get had has have how i if in instead into is
    isn it its just like ll m make me might more most must my need no nor not of off on once one only or other
    our out over rather re s same should so some still such t than that the their them then there these they
    this those through to too under until up us use used ve very was we were what when where whether which
    while who why with without would you your
    answer class correct example examples label labels prompt right text texts wrong
"""


class Redactor:
    """Mask the words of rows that were shown to the writer.

    ``public_text`` is what the user wrote and the file holds anyway: the instruction, labels and
    descriptions.
    """

    def __init__(self, public_text: str) -> None:
        self._public_words = set(_split_words(f"{public_text} {_FUNCTION_WORDS}"))
        self._private_words: set[str] = set()
        self._masked_words: set[str] = set()
        self._private_phrases: set[tuple[str, ...]] = set()

    def register_cells(self, cells: Iterable[str]) -> None:
        """Treat the words of ``cells`` as private from now on."""
        for words in map(_split_words, cells):
            self._private_words.update(word for word in words if word not in self._public_words)
            self._private_phrases.update(self._find_private_phrases(words))

    def mask_text(self, text: str) -> str:
        """Replace each token that has a private word, an address or a number with `MASK`."""
        return _ADJACENT_MASKS.sub(MASK, _TOKEN.sub(self._mask_token, text))

    def is_quotation(self, text: str) -> bool:
        """Return whether ``text``, written without sight of any row, has a masked word or a row's phrase."""
        words = _split_words(text)
        has_masked_word = not self._masked_words.isdisjoint(words)
        return has_masked_word or not self._private_phrases.isdisjoint(self._find_private_phrases(words))

    def _mask_token(self, match: re.Match[str]) -> str:
        words = set(_split_words(match[0])) - self._public_words
        private_words = words if _IDENTIFIER.search(match[0]) else words & self._private_words
        self._masked_words |= private_words
        return MASK if private_words else match[0]

    def _find_private_phrases(self, words: list[str]) -> list[tuple[str, ...]]:
        phrases = zip(*(words[offset:] for offset in range(_QUOTATION_LENGTH)), strict=False)
        return [phrase for phrase in phrases if len(set(phrase) - self._public_words) > 1]


def _split_words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())
