"""The backend factory for Hugging Face models that run in this process."""

import os
import shutil
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path

from prefer.core.errors import InputError
from prefer.core.progress import Progress
from prefer.models.config import DEFAULT_EMBEDDER, DEFAULT_MODEL, Device, ModelConfig
from prefer.models.local.backend import LocalBackend
from prefer.models.local.checkpoint import SENTENCE_TRANSFORMERS_FORMAT, UNSCALED_REVISION_SUFFIX, Checkpoint
from prefer.models.local.hub import download_checkpoint, inspect_checkpoint
from prefer.models.local.tokenizer import PromptTokenizer
from prefer.models.stated import STATED_FORMAT
from prefer.models.tokens import estimate_tokens
from prefer.models.types import Backend, BackendCapabilities, ModelProfile, ModelSpec, Role

_BATCH_SIZE, _CUDA_BATCH_SIZE = 256, 2048  # a few seconds of work between checkpoints
_CHAT_TEMPLATE_TOKENS = 8
_ENCODER_INPUT_TOKENS = 512  # the length that T5 and BERT models were trained on
_CAUSAL_INPUT_TOKENS = 2048  # bounds the time and memory for one row on a CPU
_RESERVED_ANSWER_TOKENS = 32  # a causal model's positions also hold the answer
_load_tokenizer = lru_cache(maxsize=2)(PromptTokenizer)  # a dry run inspects each model several times


@dataclass(frozen=True)
class LocalBackendFactory:
    """Implements ``BackendFactory`` with ``prefer.models.local``."""

    progress: Progress
    device: Device

    def get_capabilities(self, name: str) -> BackendCapabilities:
        """Return the capabilities that all local models share."""
        uses_cuda = self.device == "cuda" or (self.device == "auto" and _detect_cuda())
        size = _CUDA_BATCH_SIZE if uses_cuda else _BATCH_SIZE
        return BackendCapabilities(
            is_remote=False, returns_hidden_states=True, supports_prefill=True, preferred_batch_size=size
        )

    def is_embedding_model(self, name: str) -> bool:
        """Return whether the checkpoint is an encoder with no language-model head."""
        checkpoint = inspect_checkpoint(name)
        return not (checkpoint.is_generative or checkpoint.is_encoder_decoder)

    def validate_model(self, name: str, revision: str) -> None:
        """Raise ``InputError`` if the model cannot be loaded at ``revision``."""
        inspect_checkpoint(name, revision)

    def inspect_model(self, config: ModelConfig, revision: str) -> ModelProfile:
        """Describe the model. Token counts are estimates until its tokenizer is downloaded."""
        checkpoint = inspect_checkpoint(config.name, revision)

        def count_tokens(text: str) -> int:
            if checkpoint.has_tokenizer:
                return len(_load_tokenizer(checkpoint).encode_prompt(text))
            return estimate_tokens(text) + _CHAT_TEMPLATE_TOKENS

        input_limit = get_input_limit(config.name, config.max_input_tokens)
        return ModelProfile(input_limit, count_tokens, checkpoint.parameter_count)

    def estimate_parameter_count(self, name: str, revision: str) -> float:
        """Estimate the weights that multiply each token, from the configuration alone."""
        return inspect_checkpoint(name, revision).parameter_count

    def resolve_spec(self, config: ModelConfig, role: Role) -> ModelSpec:
        """Download the model if necessary, and pin its revision, precision and input limit."""
        if role == "embedder":
            return self._resolve_embedder_spec(config.name)
        input_limit = get_input_limit(config.name, config.max_input_tokens)
        checkpoint = download_checkpoint(config.name, "", self.progress)
        precision = self._select_precision(checkpoint, role, config.precision)
        if role == "writer":
            return ModelSpec(checkpoint.name, checkpoint.revision, precision, max_input_tokens=input_limit)
        scoring = "logprobs" if config.scoring == "auto" else config.scoring
        suffix = "" if checkpoint.format_1_output_scale == 1 else UNSCALED_REVISION_SUFFIX
        spec = ModelSpec(checkpoint.name, checkpoint.revision + suffix, precision, scoring, input_limit)
        return replace(spec, answer_format=STATED_FORMAT) if scoring == "stated" else spec

    def open_backend(self, spec: ModelSpec) -> Backend:
        """Create the backend. Its weights load at the first request."""
        return LocalBackend(spec, self.progress, self.device)

    def _resolve_embedder_spec(self, name: str) -> ModelSpec:
        if inspect_checkpoint(name).is_encoder_decoder:
            expected = f"an embedding model such as {DEFAULT_EMBEDDER}"
            raise InputError(f"embedder must be {expected}, got the encoder-decoder {name}.")
        checkpoint = download_checkpoint(name, "", self.progress, include_sentence_modules=True)
        from prefer.models.local.embedding import load_embedding_pipeline

        declared_limit = load_embedding_pipeline(checkpoint).max_tokens or _CAUSAL_INPUT_TOKENS
        positions = checkpoint.max_positions or _ENCODER_INPUT_TOKENS
        limit = min(declared_limit, positions - positions % 8)  # RoBERTa and MPNet cannot use two positions
        spec = ModelSpec(checkpoint.name, checkpoint.revision, self._select_precision(checkpoint, "embedder"))
        return replace(spec, max_input_tokens=limit, answer_format=SENTENCE_TRANSFORMERS_FORMAT)

    def _select_precision(self, checkpoint: Checkpoint, role: Role, requested: str = "auto") -> str:
        from prefer.models.local.precision import PrecisionSelector

        return PrecisionSelector(checkpoint, role, self.device, self.progress).select_precision(requested)


def get_input_limit(name: str, requested_limit: int | None) -> int:
    """Return the input token limit of a generative model: ``requested_limit`` if valid, or the default."""
    checkpoint = inspect_checkpoint(name)
    if not checkpoint.is_generative:
        raise InputError(
            f"{name} does not generate text, so it cannot answer a prompt. "
            f"Choose a chat model, or an encoder-decoder such as {DEFAULT_MODEL}."
        )
    default_limit = _ENCODER_INPUT_TOKENS if checkpoint.is_encoder_decoder else _CAUSAL_INPUT_TOKENS
    limit = default_limit if requested_limit is None else requested_limit
    reserved_tokens = 0 if checkpoint.is_encoder_decoder else _RESERVED_ANSWER_TOKENS
    max_limit = checkpoint.max_positions - reserved_tokens if checkpoint.max_positions else limit
    if limit > max_limit and requested_limit is not None:
        reason = f"max_input_tokens must be at most {max_limit} for {name}, got {limit}."
        raise InputError(f"{reason} Lower --max-input-tokens.")
    return min(limit, max_limit)


@cache
def _detect_cuda() -> bool:
    """Look for a visible NVIDIA GPU and a CUDA build of torch, without importing torch."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
        return False
    package = find_spec("torch")
    return bool(package and package.origin and any(Path(package.origin).parent.glob("lib/*torch_cuda.*")))
