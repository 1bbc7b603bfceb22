"""Derives a probability for every answer from the tokens of one response.

The response spells one answer. At each token the server also lists the top alternatives, and each of those
passes its probability to the answers that it could begin. Answers may span tokens and share a prefix.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from prefer.core.results import Floats
from prefer.models.answers import AnswerMatcher, build_object_schema
from prefer.models.remote.providers import ApiCall, SampledToken

LOGPROBS_FORMAT = '\n\nReply only with JSON: {"answer": "<one option, exactly as written>"}'
_MIN_PROBABILITY = 1e-9
_NEGLIGIBLE_PROBABILITY = 0.01
_JSON_OVERHEAD_TOKENS = 24
_REPLACEMENT_CHARACTER = "\N{REPLACEMENT CHARACTER}".encode()
_PREAMBLE = re.compile(
    r"""(?:.*</think>)?(?:\s*(?:```\w*\s*)?\{\s*"\w+"\s*:\s*"?"""
    r"""|[\s*`"]*(?:(?:the\ )?(?:answer|label|option)(?:\ is\b:?|:)[\s*`"]*|-\ )?)""",
    re.IGNORECASE | re.DOTALL,
)
_ANSWER_END = re.compile(r'(?<!\\)"|\n|\}\s*$|<\|\w+\|>|</s>')
_CLAUSE_END = re.compile(r"[.,;:!](?:\s|$)|\s\(")


class IncompleteLogprobsError(Exception):
    """The response is an offered answer, but the probability of a token that decides it is missing."""


def build_logprobs_call(text: str, answers: Sequence[str]) -> ApiCall:
    """Build a call that is constrained to one of ``answers`` and returns log-probabilities."""
    schema = build_object_schema({"answer": {"type": "string", "enum": list(answers)}})
    max_tokens = _JSON_OVERHEAD_TOKENS + max(len(answer.encode(errors="replace")) for answer in answers)
    return ApiCall((text,), max_tokens, schema=json.dumps(schema, ensure_ascii=False), logprobs=True)


def compute_answer_masses(text: str, tokens: Sequence[SampledToken], answers: Sequence[str]) -> Floats | None:
    """Return the observed probability mass of each answer, or None if ``text`` is not one of them."""
    matcher = AnswerMatcher(answers)
    selected_index = _find_selected_answer(text, matcher)
    if selected_index is None:
        return None
    token_text = _decode_bytes(b"".join(sampled.token for sampled in tokens))
    answer_text = _ANSWER_END.split(_remove_preamble(text), maxsplit=1)[0]
    if not tokens or "".join(answer_text.split()) not in "".join(token_text.split()):
        raise IncompleteLogprobsError
    preamble = token_text.removesuffix(_remove_preamble(token_text)).encode(errors="surrogateescape")
    masses, path_probability, prefix = np.zeros(len(matcher)), 1.0, b""
    for sampled in tokens:
        if len(prefix + sampled.token) > len(preamble):
            if sampled.probability is None or _has_lost_bytes(sampled):
                raise IncompleteLogprobsError
            for token, probability in sampled.alternatives.items():
                indices = _find_candidates(prefix + token, preamble, matcher)
                if 0 < len(indices) < len(matcher):  # a prefix of every answer is no evidence
                    masses[indices] += path_probability * probability / len(indices)
            path_probability *= sampled.probability
            if len(_find_candidates(prefix + sampled.token, preamble, matcher)) <= 1:
                break
        prefix += sampled.token
    masses[selected_index] += max(path_probability, _MIN_PROBABILITY)
    return masses


def normalize_masses(masses: Floats) -> Floats:
    """Return log-probabilities. Unobserved answers share the remainder, and rank below all observed ones."""
    is_unobserved = masses <= 0
    remainder = float(1 - masses.sum()) / max(1, int(is_unobserved.sum()))
    floor = min(max(remainder, _MIN_PROBABILITY), float(masses[~is_unobserved].min()) / 2)
    filled = np.maximum(np.where(is_unobserved, floor, masses), _MIN_PROBABILITY / 2)
    return np.log(filled / filled.sum())


def _has_lost_bytes(sampled: SampledToken) -> bool:
    """Detect how servers misreport a token that ends inside a UTF-8 character.

    llama.cpp omits its entry, and gives the whole character the probability and the alternatives of the last
    token, which start with continuation bytes. Ollama replaces the token's bytes with U+FFFD.
    """
    return not _starts_inside_character(sampled.token) and any(
        _starts_inside_character(token) or _REPLACEMENT_CHARACTER in token
        for token, probability in sampled.alternatives.items()
        if probability > _NEGLIGIBLE_PROBABILITY
    )


def _starts_inside_character(token: bytes) -> bool:
    return b"\x80" <= token < b"\xc0"


def _find_selected_answer(text: str, matcher: AnswerMatcher) -> int | None:
    """Match the JSON value, the whole text, or its first clause if no other clause is another answer."""
    answer_text, _ = _extract_answer(_remove_preamble(text))
    for candidate in (answer_text, text):
        if (index := matcher.find_index(candidate)) is not None:
            return index
    first_index, *other_indices = map(matcher.find_index, _CLAUSE_END.split(answer_text))
    return first_index if set(other_indices) <= {first_index, None} else None


def _find_candidates(prefix: bytes, preamble: bytes, matcher: AnswerMatcher) -> list[int]:
    """Return the indices of the answers that a response starting with ``prefix`` could give."""
    if prefix.startswith(preamble):
        answer_text, is_complete = _extract_answer(_decode_bytes(prefix[len(preamble) :]))
    else:
        answer_text, is_complete = _extract_answer(_remove_preamble(_decode_bytes(prefix)))
    if is_complete:
        return [] if (index := matcher.find_index(answer_text)) is None else [index]
    return matcher.find_prefix_matches(answer_text)


def _extract_answer(text: str) -> tuple[str, bool]:
    """Return the unescaped answer so far, and whether it has ended."""
    answer_text, *remainder = _ANSWER_END.split(text, maxsplit=1)
    if "\\" in answer_text:
        with suppress(ValueError):
            answer_text = _decode_bytes(json.loads(f'"{answer_text}"').encode(errors="replace"))
    return answer_text, bool(remainder)


def _remove_preamble(text: str) -> str:
    """Remove the JSON key, or words such as "Answer:"."""
    match = _PREAMBLE.match(text)
    return text[match.end() :] if match else text


def _decode_bytes(data: bytes) -> str:
    return data.decode(errors="surrogateescape")
