"""The state of one response during decoding: token sampling and stop conditions."""

import numpy as np

from prefer.core.results import Floats, Status, Usage
from prefer.models.local.tokenizer import PromptTokenizer, Tokens
from prefer.models.types import Failure, Generation, GenerationRequest

# Together these exclude the low-probability tail, in which small models lose coherence.
_TOP_P = 0.95
_TOP_K = 64


class GenerationState:
    """One response. It has its own random generator, so its text does not depend on the batch."""

    def __init__(
        self, request: GenerationRequest, prompt: Tokens, is_shortened: bool, tokenizer: PromptTokenizer
    ) -> None:
        self.prompt = prompt
        self._request, self._is_shortened, self._tokenizer = request, is_shortened, tokenizer
        self._generator = np.random.default_rng(request.seed % 2**64)
        # An encoder-decoder receives the prefill as forced decoder tokens.
        prefill = "" if tokenizer.is_causal else request.prefill.rstrip(" ")
        self._forced_tokens = list(tokenizer.encode_text(prefill))
        self._context_tokens = list(prompt[-1:] if tokenizer.is_causal else self._forced_tokens)
        self.max_steps = len(self._forced_tokens) + request.max_tokens
        self._output_tokens: list[int] = []
        self._stop_strings = [stop for stop in request.stop if stop]
        self._is_complete = False

    def select_token(self, logits: Floats) -> int | None:
        """Return the next token, or None if the response has ended."""
        if self._forced_tokens:
            return self._forced_tokens.pop(0)
        token = self._sample_token(logits)
        self._output_tokens.append(token)
        has_stop_string = any(stop in self._decode_output() for stop in self._stop_strings)
        self._is_complete = has_stop_string or token in self._tokenizer.eos_tokens
        return None if self._is_complete or len(self._output_tokens) >= self._request.max_tokens else token

    def build_result(self) -> Generation | Failure:
        """Return the prefill and the generated text, up to the first stop string."""
        usage = Usage(1, len(self.prompt), len(self._output_tokens))
        if not (self._is_complete or self._request.allow_truncation):
            detail = f"The response exceeded max_tokens={self._request.max_tokens}."
            return Failure(Status.CUT_OFF, detail, usage)
        text = self._decode_output()
        if not self._is_complete:
            text = text.rstrip("\ufffd")  # the last token can end inside a multi-byte character
        end = min((text.index(stop) for stop in self._stop_strings if stop in text), default=None)
        return Generation(self._request.prefill + text[:end], self._is_shortened, usage)

    def _decode_output(self) -> str:
        """Decode after the context tokens, because a decoder drops the leading space of a sequence."""
        tokens = [token for token in self._output_tokens if token not in self._tokenizer.eos_tokens]
        context = self._tokenizer.decode_tokens(self._context_tokens)
        text = self._tokenizer.decode_tokens(self._context_tokens + tokens)[len(context) :]
        return text if self._request.prefill[-1:] not in ("", " ") else text.lstrip(" ")

    def _sample_token(self, logits: Floats) -> int:
        """Sample from the nucleus with the Gumbel-max trick, which is robust to rounding in ``logits``."""
        if self._request.temperature <= 0:
            return int(logits.argmax())
        candidates = np.argpartition(-logits, min(_TOP_K, len(logits) - 1))[:_TOP_K]
        candidates = candidates[np.argsort(-logits[candidates])]
        scaled = (logits[candidates] - logits[candidates[0]]).astype(np.float64) / self._request.temperature
        cumulative = np.exp(scaled).cumsum()
        nucleus_size = int(np.searchsorted(cumulative, _TOP_P * cumulative[-1])) + 1
        noise = -np.log(-np.log(self._generator.random(len(logits))[candidates[:nucleus_size]]))
        return int(candidates[(scaled[:nucleus_size] + noise).argmax()])
