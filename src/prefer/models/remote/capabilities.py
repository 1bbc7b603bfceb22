"""What a server supports, inferred from its error messages."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

_THINKING_TOKENS = 4096
_FALLBACK_TOP_LOGPROBS = 5  # the most common limit below 20
_THINKING_PARAMETERS = frozenset({"reasoning_effort", "chat_template_kwargs", "thinking"})
_SCHEMA_PARAMETERS = frozenset({"response_format", "output_config"})
_PARAMETER_PATTERNS = {
    "chat_template_kwargs": "chat_template_kwargs|enable_thinking",
    "reasoning_effort": r"reasoning|\bthink",
    "thinking": r"\bthinking\b",
    "response_format": "response_format|schema|grammar|structured output",
    "output_config": "output_config|schema|output format|structured output",
    "max_tokens": r"\bmax_tokens\b",
    "max_completion_tokens": r"\bmax_completion_tokens\b",
    "temperature": r"\btemperature\b",
    "seed": r"\bseed\b",
    "stop": r"\bstop\b",
    "stop_sequences": "stop.sequence",
}


@dataclass(frozen=True)
class ServerCapabilities:
    """The parameters that a server rejects, its ``top_logprobs`` limit, and whether thinking stays on."""

    rejected_parameters: frozenset[str] = frozenset()
    top_logprobs: int = 20
    always_thinks: bool = False

    def compute_max_output_tokens(self, answer_tokens: int) -> int:
        """Add an allowance for thinking, which counts as output."""
        return answer_tokens + _THINKING_TOKENS * self.always_thinks

    def filter_parameters[T](self, parameters: dict[str, T]) -> dict[str, T]:
        """Remove the parameters that the server rejects."""
        return {name: value for name, value in parameters.items() if name not in self.rejected_parameters}

    def merge_with(self, other: ServerCapabilities) -> ServerCapabilities:
        """Combine the restrictions of both."""
        return ServerCapabilities(
            self.rejected_parameters | other.rejected_parameters,
            min(self.top_logprobs, other.top_logprobs),
            self.always_thinks or other.always_thinks,
        )

    def adapt_to_error(self, sent_parameters: Collection[str], message: str) -> ServerCapabilities | None:
        """Return the capabilities to try after an error that names a sent parameter, or None."""
        if "logprobs" in sent_parameters and mentions_logprobs(message):
            numbers = [int(number) for number in re.findall(r"(?<![\w.-])\d{1,2}(?![\w-]|\.\d)", message)]
            limits = (number for number in numbers if 1 < number < self.top_logprobs)
            limit = max(limits, default=_FALLBACK_TOP_LOGPROBS)
            return replace(self, top_logprobs=limit) if limit < self.top_logprobs else None
        for name, pattern in self.filter_parameters(_PARAMETER_PATTERNS).items():
            if name in sent_parameters and re.search(pattern, message, re.IGNORECASE):
                return replace(self, rejected_parameters=self.rejected_parameters | {name})
        return None

    def drop_optional_parameters(self, sent_parameters: Collection[str]) -> ServerCapabilities | None:
        """Drop the least standard group of parameters after an error that names none, or return None."""
        for group in (_THINKING_PARAMETERS, _SCHEMA_PARAMETERS):
            if dropped := group.intersection(sent_parameters):
                return replace(self, rejected_parameters=self.rejected_parameters | dropped)
        return None


def mentions_logprobs(message: str) -> bool:
    """Return whether an error message refers to log-probabilities."""
    return re.search(r"log.?prob", message, re.IGNORECASE) is not None
