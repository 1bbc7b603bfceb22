"""Token estimates for models whose tokenizer is unavailable."""

import re

_TOKEN_PATTERN = re.compile(
    r"[A-Z]?[a-z]{1,8}|[A-Z]{1,3}|[0-9]{1,2}|[!-/:-@\[-`{-~]{1,2}|[\u0370-\u06ff]{1,2}|\s{2,8}|[^ ]"
)


def estimate_tokens(text: str) -> int:
    """Approximate the token count of a byte-pair tokenizer."""
    return len(_TOKEN_PATTERN.findall(text))


def estimate_max_tokens(text: str) -> int:
    """Estimate high, for length limits: English tokenizers encode other scripts almost byte by byte."""
    return estimate_tokens(text) + (len(text.encode(errors="replace")) - len(text)) // 2
