"""Answer formats, and matching generated text to the offered answers."""

import json
import re
import unicodedata
from collections.abc import Sequence

from prefer.core.task import Message

_SEPARATORS = re.compile(r"""[\s_\-*`"'.\\]+""")
_MAX_QUOTED_CHARACTERS = 80


class AnswerMatcher:
    """Ignores case, spacing, underscores and quotes, unless they distinguish two of the answers."""

    def __init__(self, answers: Sequence[str]) -> None:
        distinct_count = len({_normalize_answer(answer) for answer in answers} - {""})
        self._normalize = _normalize_answer if distinct_count == len(answers) else str.strip
        self._keys = [self._build_key(answer) for answer in answers]

    def __len__(self) -> int:
        return len(self._keys)

    def find_index(self, text: str) -> int | None:
        """Return the index of the answer that equals ``text``, or None."""
        key = self._build_key(text)
        return self._keys.index(key) if key in self._keys else None

    def find_prefix_matches(self, text: str) -> list[int]:
        """Return the indices of the answers that start with ``text``."""
        prefix = self._build_key(text)
        return [index for index, key in enumerate(self._keys) if key.startswith(prefix)]

    def _build_key(self, text: str) -> bytes:
        """Keys are bytes because a token can end inside a character."""
        return self._normalize(text).encode(errors="surrogateescape")


def _normalize_answer(text: str) -> str:
    """Remove separators, except a sign or a decimal point, so that "-1" never matches "1"."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return _SEPARATORS.sub(lambda match: match[0][-1] if _is_part_of_number(match) else "", folded)


def _is_part_of_number(match: re.Match[str]) -> bool:
    follows_letter = match.string[: match.start()][-1:].isalpha()
    return match[0][-1] in "-." and match.string[match.end() :][:1].isdigit() and not follows_letter


def append_answer_format(message: Message, answer_format: str) -> Message:
    """Append ``answer_format`` as fixed text, which truncation never removes."""
    *leading, last = message.segments if len(message.segments) % 2 else (*message.segments, "")
    return Message((*leading, last + answer_format))


def build_object_schema(properties: dict[str, object]) -> dict[str, object]:
    """Build the closed JSON schema that strict modes require."""
    keys = list(properties)
    return {"type": "object", "properties": properties, "required": keys, "additionalProperties": False}


def quote_response(text: str) -> str:
    """Quote the start of a response for an error message."""
    return json.dumps(text[:_MAX_QUOTED_CHARACTERS], ensure_ascii=False)
