"""The real ``Models`` runtime around a backend whose results come from Python functions."""

import numpy as np

from prefer.core.results import Usage
from prefer.models import Models
from prefer.models.config import MULTILINGUAL_MODEL, RuntimeConfig
from prefer.models.tokens import estimate_tokens
from prefer.models.types import (
    BackendCapabilities,
    Embedding,
    Failure,
    Generation,
    ModelProfile,
    ModelSpec,
    Scores,
)
from support.mock_server import embed_words

CALL_USAGE = Usage(calls=1)
BATCH_SIZE = 256


def generate_numbered_prompt(request):
    """Return a tagged instruction that differs for each seed."""
    return f"<START>Think of subject {request.seed}.<END>"


def open_fake_models(
    score_function,
    generate_function=generate_numbered_prompt,
    *,
    embed_function=embed_words,
    hidden_state_function=None,
    scoring=None,
    supports_prefill=False,
    is_remote=False,
    max_input_tokens=512,
    config=None,
    progress=None,
):
    """Return ``Models`` in which every model name is served by the functions. Each may return a ``Failure``.

    ``score_function(request)`` returns probabilities or ``Scores``, ``generate_function(request)`` text, and
    ``embed_function(text)`` and ``hidden_state_function(request)`` a vector. The cache is disabled unless
    ``config`` enables it. ``models.backend_factory`` records the requests that reach the backend.
    """
    capabilities = BackendCapabilities(
        is_remote, hidden_state_function is not None, supports_prefill, BATCH_SIZE
    )
    factory = FakeBackendFactory(capabilities, scoring, max_input_tokens)
    factory.score_function, factory.generate_function = score_function, generate_function
    factory.embed_function, factory.hidden_state_function = embed_function, hidden_state_function
    return Models(config or RuntimeConfig(cache=False), progress, factory)


class FakeBackendFactory:
    """Holds the functions and the recorded requests of all fake backends of one runtime."""

    def __init__(self, capabilities, scoring, max_input_tokens):
        self.capabilities, self.scoring, self.max_input_tokens = capabilities, scoring, max_input_tokens
        self.score_requests, self.generation_requests, self.embedded_texts = [], [], []

    def get_capabilities(self, name):
        return self.capabilities

    def is_embedding_model(self, name):
        return "embedder" in name or name == MULTILINGUAL_MODEL

    def validate_model(self, name, revision):
        pass

    def inspect_model(self, config, revision):
        return ModelProfile(config.max_input_tokens or self.max_input_tokens, estimate_tokens, 1e6)

    def estimate_parameter_count(self, name, revision):
        return 1e6

    def resolve_spec(self, config, role):
        is_stated = role == "scorer" and (self.scoring or config.scoring) == "stated"
        return ModelSpec(
            config.name,
            scoring="stated" if is_stated else "logprobs",
            max_input_tokens=config.max_input_tokens or self.max_input_tokens,
        )

    def open_backend(self, spec):
        return FakeBackend(spec, self)


class FakeBackend:
    """Uses ``score_function`` under either scoring mode."""

    def __init__(self, spec, factory):
        self.spec, self._factory = spec, factory

    def render_request(self, request):
        return request.message.text

    def count_tokens(self, text):
        return estimate_tokens(text)

    def score_requests(self, requests, on_result):
        for index, request in enumerate(requests):
            self._factory.score_requests.append(request)
            result = self._factory.score_function(request)
            if not isinstance(result, Failure | Scores):
                result = Scores(np.log(result), self._compute_hidden_state(request), usage=CALL_USAGE)
            on_result(index, result)

    def generate_texts(self, requests, on_result):
        for index, request in enumerate(requests):
            self._factory.generation_requests.append(request)
            result = self._factory.generate_function(request)
            on_result(index, Generation(result, usage=CALL_USAGE) if isinstance(result, str) else result)

    def embed_texts(self, texts, on_result, instruction=""):
        for index, text in enumerate(texts):
            self._factory.embedded_texts.append(text)
            result = self._factory.embed_function(text)
            if not isinstance(result, Failure | Embedding):
                result = Embedding(np.asarray(result, dtype=float) / np.linalg.norm(result))
            on_result(index, result)

    def _compute_hidden_state(self, request):
        if request.return_hidden_state and self._factory.hidden_state_function:
            return np.asarray(self._factory.hidden_state_function(request), dtype=np.float32)
        return None
