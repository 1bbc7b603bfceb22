"""Select and load the forward pass for a checkpoint: a specialized engine, or else transformers."""

from functools import lru_cache
from typing import Any

import torch

from prefer.core.errors import ModelError
from prefer.models.local.checkpoint import Checkpoint
from prefer.models.local.cpu.bert import BertEngine
from prefer.models.local.cpu.kernels import Kernel, select_kernel
from prefer.models.local.cpu.llama import LlamaEngine
from prefer.models.local.cpu.t5 import T5Engine
from prefer.models.local.cpu.weights import Weights
from prefer.models.local.device import translate_memory_errors
from prefer.models.types import Role

type _EngineClass = type[T5Engine | LlamaEngine | BertEngine]

_SPECIALIZED_ENGINES: dict[tuple[str, Role], list[_EngineClass]] = {
    ("cpu", "scorer"): [T5Engine, LlamaEngine],
    ("cpu", "embedder"): [BertEngine],
    ("cuda", "scorer"): [T5Engine],
}


def find_specialized_engine(checkpoint: Checkpoint, device: torch.device, role: Role) -> _EngineClass | None:
    """Return the specialized engine that runs ``checkpoint`` on ``device``, if there is one."""
    candidates = [] if checkpoint.is_quantized else _SPECIALIZED_ENGINES.get((device.type, role), [])
    return next((engine for engine in candidates if engine.supports_config(checkpoint.config)), None)


def build_engine(
    checkpoint: Checkpoint, precision: str, device: torch.device, role: Role, kernel: Kernel | None = None
) -> Any:
    """Load an engine without caching it. ``kernel`` overrides the linear layers of ``precision``."""
    engine_class = find_specialized_engine(checkpoint, device, role)
    if kernel is None and (engine_class or (precision, device.type) == ("int8", "cpu")):
        kernel = select_kernel(precision, role != "embedder" and checkpoint.is_causal, device.type)
    try:
        with translate_memory_errors():
            if engine_class and kernel:
                return engine_class(checkpoint.config, Weights(checkpoint, device=device), kernel)
            from prefer.models.local import transformers_engine as fallback

            model = fallback.load_model(checkpoint, precision, device, role, kernel)
            wrapper = fallback.TransformersEncoder if role == "embedder" else fallback.TransformersEngine
            return wrapper(model)
    except MemoryError:
        raise ModelError(
            f"{checkpoint.name} does not fit in the memory of device={device.type!r}. "
            "Free that memory, select another --device, or choose a smaller model."
        ) from None


# The last scorer, writer and embedder stay loaded between calls of an estimator.
load_language_model = lru_cache(maxsize=2)(build_engine)
_load_embedder = lru_cache(maxsize=1)(build_engine)


def load_engine(checkpoint: Checkpoint, precision: str, device: torch.device, role: Role) -> Any:
    """Return the engine for ``role``, which is loaded once. A scorer and a writer can share an engine."""
    if role == "embedder":
        return _load_embedder(checkpoint, precision, device, role)
    if role == "writer" and find_specialized_engine(checkpoint, device, "scorer") is T5Engine:
        # T5Engine only scores. Cached responses of T5 at int8 were generated in float32.
        return load_language_model(checkpoint, precision.replace("int8", "float32"), device, role)
    return load_language_model(checkpoint, precision, device, "scorer")
