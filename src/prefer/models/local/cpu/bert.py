"""The forward pass of BERT and (XLM-)RoBERTa embedders, on sequences packed without padding."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from prefer.models.local.checkpoint import Config
from prefer.models.local.cpu.kernels import Kernel, Layer
from prefer.models.local.cpu.weights import Weights
from prefer.models.local.tokenizer import Tokens


class BertEngine:
    """Computes the token states of an embedder."""

    batch_token_limit = 1024  # larger batches are no faster, because activations leave the CPU cache

    @staticmethod
    def supports_config(config: Config) -> bool:
        """Return whether this engine implements the architecture in ``config``."""
        return (
            config.get("architectures") in (["BertModel"], ["RobertaModel"], ["XLMRobertaModel"])
            and config.get("hidden_act", "gelu") == "gelu"
            and config.get("position_embedding_type", "absolute") == "absolute"
        )

    def __init__(self, config: Config, weights: Weights, kernel: Kernel) -> None:
        self._token_embedding = weights["embeddings.word_embeddings.weight"]
        # RoBERTa numbers positions from one after the padding index.
        first_position = 0 if config["architectures"] == ["BertModel"] else config.get("pad_token_id", 1) + 1
        positions = weights["embeddings.position_embeddings.weight"][first_position:].float()
        self._position_embedding = positions + weights["embeddings.token_type_embeddings.weight"][0].float()
        self._norm = _build_layer_norm(config, weights, "embeddings")
        names = [f"encoder.layer.{index}" for index in range(config["num_hidden_layers"])]
        self._blocks = [_Block(config, weights, kernel, name) for name in names]

    @torch.inference_mode()
    def encode_prompts(self, prompts: Sequence[Tokens]) -> Sequence[Tensor]:
        """Return the last hidden states of each prompt."""
        lengths = [len(prompt) for prompt in prompts]
        embeddings = self._token_embedding[[token for prompt in prompts for token in prompt]]
        states = self._norm(embeddings + torch.cat([self._position_embedding[:length] for length in lengths]))
        for block in self._blocks:
            states = block(states, lengths)
        return states.split(lengths)


class _Block:
    def __init__(self, config: Config, weights: Weights, kernel: Kernel, name: str) -> None:
        def build_dense(*parts: str) -> Layer:
            linear = kernel.build_linear(weights.concatenate_tensors(name + ".{}.weight", *parts))
            bias = weights.concatenate_tensors(name + ".{}.bias", *parts).float()
            return lambda states: linear(states).float().add_(bias)

        self._head_count = config["num_attention_heads"]
        self._qkv_projection = build_dense(*(f"attention.self.{part}" for part in ("query", "key", "value")))
        self._output_projection = build_dense("attention.output.dense")
        self._attention_norm = _build_layer_norm(config, weights, f"{name}.attention.output")
        self._up_projection = build_dense("intermediate.dense")
        self._down_projection = build_dense("output.dense")
        self._output_norm = _build_layer_norm(config, weights, f"{name}.output")

    def __call__(self, states: Tensor, lengths: list[int]) -> Tensor:
        outputs = []
        for qkv in self._qkv_projection(states).split(lengths):
            query, key, value = qkv.view(1, len(qkv), 3, self._head_count, -1).permute(2, 0, 3, 1, 4)
            attended = functional.scaled_dot_product_attention(query, key, value)
            outputs.append(attended.transpose(1, 2).reshape(len(qkv), -1))
        states = self._attention_norm(states + self._output_projection(torch.cat(outputs)))
        return self._output_norm(states + self._down_projection(functional.gelu(self._up_projection(states))))


def _build_layer_norm(config: Config, weights: Weights, name: str) -> Layer:
    weight, bias = (weights[f"{name}.LayerNorm.{part}"].float() for part in ("weight", "bias"))
    epsilon = config.get("layer_norm_eps", 1e-12)
    return lambda states: functional.layer_norm(states, weight.shape, weight, bias, epsilon)
