"""Turn token states into a sentence vector as a model's sentence-transformers configuration specifies."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.nn import functional

from prefer.core.errors import InputError
from prefer.core.results import Floats
from prefer.models.config import DEFAULT_EMBEDDER
from prefer.models.local.checkpoint import POOLING_FILE, WEIGHTS_FILE, Checkpoint
from prefer.models.local.cpu.kernels import Layer
from prefer.models.local.cpu.weights import Weights

# Each takes the pooled tokens' states and 1-based positions. Flagged modes are concatenated in this order.
_POOLING_FUNCTIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda states, _: states[0],
    "max": lambda states, _: states.amax(dim=0),
    "mean": lambda states, _: states.mean(dim=0),
    "mean_sqrt_len_tokens": lambda states, _: states.sum(dim=0) / len(states) ** 0.5,
    "weightedmean": lambda states, positions: positions @ states / positions.sum(),
    "lasttoken": lambda states, _: states[-1],
}
_ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "SiLU", "Sigmoid")
_INSTRUCT_MODEL_NAME = re.compile(r"e5-[\w.-]*instruct", re.IGNORECASE)  # these declare no prompts


@dataclass(frozen=True)
class EmbeddingPipeline:
    """The steps before and after an embedder's transformer."""

    pooling_modes: Sequence[str]
    layers: Sequence[Layer] = ()
    default_prefix: str = ""
    accepts_instruction: bool = False
    pools_prefix: bool = True
    lowercases_input: bool = False
    max_tokens: int | None = None

    def format_prefix(self, instruction: str) -> str:
        """Return the text that precedes each input."""
        if instruction and self.accepts_instruction:
            return f"Instruct: {instruction}\nQuery: "
        return self.default_prefix

    def compute_vector(self, hidden_states: Tensor, prefix_token_count: int = 0) -> Floats:
        """Pool ``hidden_states`` (tokens, width), apply the layers, and scale to unit length."""
        start = 0 if self.pools_prefix else min(prefix_token_count, len(hidden_states) - 1)
        positions = torch.arange(start + 1.0, len(hidden_states) + 1.0)
        pooled = [_POOLING_FUNCTIONS[mode](hidden_states[start:], positions) for mode in self.pooling_modes]
        vector = torch.cat(pooled)
        for layer in self.layers:
            vector = layer(vector)
        return functional.normalize(vector, dim=0).numpy()


def load_format_1_pipeline(checkpoint: Checkpoint) -> EmbeddingPipeline:
    """Return the pipeline of a spec with no ``answer_format``: CLS or mean pooling, and nothing else."""
    is_cls = checkpoint.read_json(POOLING_FILE).get("pooling_mode_cls_token")
    return EmbeddingPipeline(["cls" if is_cls else "mean"])


def load_embedding_pipeline(checkpoint: Checkpoint) -> EmbeddingPipeline:
    """Read the model's modules, prompts and maximum length. A model without them is mean-pooled."""
    modules = checkpoint.sentence_modules
    pooling_file = f"{modules[1][1]}/config.json" if len(modules) > 1 else POOLING_FILE
    is_pooled = len(modules) > 1 and modules[1][0] == "Pooling" and checkpoint.has_file(pooling_file)
    if modules and not (modules[0] == ("Transformer", "") and is_pooled):
        _reject_model(checkpoint, f"its modules {modules} lack a leading Transformer and configured Pooling")
    pooling_config = checkpoint.read_json(pooling_file)
    model_config = checkpoint.read_json("config_sentence_transformers.json")
    prompts = model_config.get("prompts") or {}
    input_path = min(checkpoint.directory.glob("sentence_*_config.json"), default=None)
    input_config = checkpoint.read_json(input_path.name) if input_path else {}
    # Newer models store the maximum length with the tokenizer.
    max_tokens = checkpoint.read_json("tokenizer_config.json").get("model_max_length") if modules else None
    return EmbeddingPipeline(
        pooling_modes=_read_pooling_modes(checkpoint, pooling_config),
        layers=[_load_layer(checkpoint, *module) for module in modules[2:] if module[0] != "Dropout"],
        default_prefix=prompts.get(model_config.get("default_prompt_name")) or "",
        accepts_instruction=bool(_INSTRUCT_MODEL_NAME.search(checkpoint.name))
        or any(str(prompt).startswith("Instruct:") for prompt in prompts.values()),
        pools_prefix=pooling_config.get("include_prompt", True),
        lowercases_input=bool(input_config.get("do_lower_case")),
        max_tokens=input_config.get("max_seq_length") or max_tokens,
    )


def _read_pooling_modes(checkpoint: Checkpoint, config: dict[str, Any]) -> list[str]:
    """Read ``pooling_mode``, or else the older flags such as ``pooling_mode_cls_token``."""
    declared = config.get("pooling_mode") or [
        mode
        for mode in _POOLING_FUNCTIONS
        if any(config.get(f"pooling_mode_{mode}{suffix}") for suffix in ("", "_token", "_tokens"))
    ]
    modes = [str(mode) for mode in declared] if isinstance(declared, list) else [str(declared)]
    if not set(modes) <= set(_POOLING_FUNCTIONS):
        _reject_model(checkpoint, f"pooling_mode must be among {list(_POOLING_FUNCTIONS)}, got {declared!r}")
    return modes or ["mean"]


def _load_layer(checkpoint: Checkpoint, module_type: str, path: str) -> Layer:
    if module_type == "Normalize":
        return lambda vector: functional.normalize(vector, dim=0)
    if module_type != "Dense":
        _reject_model(checkpoint, f"the module type {module_type!r} is not supported")
    if not checkpoint.has_file(f"{path}/{WEIGHTS_FILE}"):
        _reject_model(checkpoint, f"{path} has no {WEIGHTS_FILE}, and pickled weights are never loaded")
    config = checkpoint.read_json(f"{path}/config.json")
    activation_path = str(config.get("activation_function", "torch.nn.Tanh"))
    activation_name = activation_path.rpartition(".")[2]
    if not (activation_path.startswith("torch.") and activation_name in _ACTIVATIONS):
        _reject_model(checkpoint, f"{path} has the unsupported activation_function {activation_path!r}")
    features = {config.get(f"module_{side}_name") or "sentence_embedding" for side in ("input", "output")}
    if config.get("use_residual") or features != {"sentence_embedding"}:
        _reject_model(checkpoint, f"{path} is residual or does not transform sentence_embedding")
    weights = Weights(checkpoint, f"{path}/{WEIGHTS_FILE}")
    weight = weights["linear.weight"].float()
    bias = weights["linear.bias"].float() if config.get("bias", True) else None
    activation = getattr(torch.nn, activation_name)()
    return lambda vector: activation(functional.linear(vector, weight, bias))


def _reject_model(checkpoint: Checkpoint, reason: str) -> NoReturn:
    raise InputError(
        f"Cannot use {checkpoint.name} as the embedder: {reason}. Choose another, such as {DEFAULT_EMBEDDER}."
    )
