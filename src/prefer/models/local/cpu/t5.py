"""T5's forward pass for scoring: sequences packed without padding, and the whole trie decoded in one step."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from prefer.core.results import Floats
from prefer.models.local.answer_trie import AnswerTrie
from prefer.models.local.batching import map_batches, pad_tokens
from prefer.models.local.checkpoint import Config
from prefer.models.local.cpu.kernels import Kernel, Layer, select_unpacked_kernel
from prefer.models.local.cpu.weights import Weights
from prefer.models.local.device import BATCH_TOKEN_LIMITS, translate_memory_errors
from prefer.models.local.tokenizer import Tokens

_CPU_ENCODER_TOKEN_LIMIT = 384  # above this, the allocator unmaps and page-faults each layer's activations
_GPU_ENCODER_TOKEN_LIMIT = 16384  # above this, padding costs more than kernel launches


class T5Engine:
    """Scores with T5 and mT5."""

    @staticmethod
    def supports_config(config: Config) -> bool:
        """Return whether this engine implements the architecture in ``config``."""
        return config.get("model_type") in ("t5", "mt5") and _get_activation(config) in ("relu", "gated-gelu")

    def __init__(self, config: Config, weights: Weights, kernel: Kernel) -> None:
        self._device = weights.device
        self.batch_token_limit = BATCH_TOKEN_LIMITS[self._device.type]
        self._pads_batches = self._device.type != "cpu"  # on a GPU, padding costs less than kernel launches
        self._start_token = config.get("decoder_start_token_id") or 0
        # T5 1.0 scales the decoder's output, and is identified by tied embeddings. mT5 never scales it.
        is_scaled = config.get("scale_decoder_outputs", config.get("tie_word_embeddings", True))
        self._output_scale = config["d_model"] ** -0.5 if is_scaled and config["model_type"] == "t5" else 1.0
        self._embedding = weights["shared.weight"]
        self._output_embedding = weights.read_output_embedding(self._embedding)
        self._encoder = _Stack(config, weights, kernel, "encoder")
        # On a CPU the decoder is a small part of the work, and float32 keeps scores independent of the batch.
        decoder_kernel = select_unpacked_kernel() if self._device.type == "cpu" else kernel
        self._decoder = _Stack(config, weights, decoder_kernel, "decoder")

    @torch.inference_mode()
    @translate_memory_errors()
    def compute_logits(
        self, prompts: Sequence[Tokens], trie: AnswerTrie, shared_prefix: Tokens
    ) -> tuple[Floats, Floats]:
        """Return the trie's logits and the hidden state before the answer, for each prompt."""
        token_limit = _GPU_ENCODER_TOKEN_LIMIT if self._pads_batches else _CPU_ENCODER_TOKEN_LIMIT
        encoded = map_batches(self._run_encoder, prompts, token_limit)
        states = self._run_decoder(encoded, trie.prefixes) * self._output_scale
        logits = states.double() @ self._output_embedding[trie.tokens].double().T
        return logits.cpu().numpy(), states[:, 0].clone().cpu().numpy()

    def _run_encoder(self, prompts: list[Tokens]) -> Sequence[Tensor]:
        lengths = [len(prompt) for prompt in prompts]
        bias = self._encoder.compute_position_bias(torch.arange(max(lengths)))
        if self._pads_batches:
            padded = torch.from_numpy(pad_tokens(prompts)).to(self._device)
            tokens, row_lengths = padded.clamp(min=0).flatten(), [max(lengths)] * len(prompts)
            shapes = [(len(prompts), max(lengths))]
            biases = [bias.where(padded[:, None, None] >= 0, -math.inf).contiguous()]
        else:
            tokens, row_lengths = torch.tensor([token for prompt in prompts for token in prompt]), lengths
            shapes = [(len(list(group)), length) for length, group in groupby(lengths)]
            biases = [bias[:, :, :length, :length].contiguous() for _, length in shapes]
        states = self._embedding[tokens].float()
        for self_attention, feed_forward in self._encoder.blocks:
            states += self_attention(states, shapes, biases)
            states += feed_forward(states)
        outputs = self._encoder.norm(states).split(row_lengths)
        return [output[:length] for output, length in zip(outputs, lengths, strict=True)]

    def _run_decoder(self, encoder_outputs: list[Tensor], prefixes: tuple[Tokens, ...]) -> Tensor:
        """Return the hidden state after each prefix, which attends to its ancestors in the trie."""
        is_visible = [[prefix[: len(other)] == other for other in prefixes] for prefix in prefixes]
        bias = self._decoder.compute_position_bias(torch.tensor([len(prefix) for prefix in prefixes]))
        bias = bias.where(torch.tensor(is_visible, device=self._device), -math.inf)
        tokens = [prefix[-1] if prefix else self._start_token for prefix in prefixes]
        shape = (len(encoder_outputs), len(prefixes))
        states = self._embedding[tokens * len(encoder_outputs)].float()
        attend = _build_encoder_attention(encoder_outputs, self._pads_batches)
        blocks = zip(self._decoder.blocks, self._decoder.cross_attentions, strict=True)
        for (self_attention, feed_forward), cross_attention in blocks:
            states += self_attention(states, [shape], [bias])
            states += cross_attention(states, attend)
            states += feed_forward(states)
        return self._decoder.norm(states).view(*shape, -1)


class _Stack:
    def __init__(self, config: Config, weights: Weights, kernel: Kernel, name: str) -> None:
        depth = config.get(f"num_{name}_layers") or config["num_layers"]
        self._is_encoder = name == "encoder"
        self._max_distance = config.get("relative_attention_max_distance", 128)
        self._bias = weights[f"{name}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"].float()
        self.norm = weights.build_rms_norm(f"{name}.final_layer_norm")
        self.blocks: list[tuple[Callable[..., Tensor], Layer]] = []
        self.cross_attentions: list[Callable[..., Tensor]] = []
        for layer in (f"{name}.block.{index}.layer" for index in range(depth)):
            self_attention = _build_self_attention(config, weights, kernel, f"{layer}.0")
            if not self._is_encoder:
                self.cross_attentions.append(_build_cross_attention(config, weights, kernel, f"{layer}.1"))
            last_name = f"{layer}.{1 if self._is_encoder else 2}"
            self.blocks.append((self_attention, _build_feed_forward(config, weights, kernel, last_name)))

    def compute_position_bias(self, positions: Tensor) -> Tensor:
        """Look up relative positions: one bucket for each short distance, logarithmic buckets beyond."""
        offsets = positions[None, :] - positions[:, None]
        bucket_count = len(self._bias) // 2 if self._is_encoder else len(self._bias)
        distances, exact_count = offsets.abs(), bucket_count // 2
        log_range = math.log(self._max_distance / exact_count)
        log_ratios = torch.log(distances.clamp(min=exact_count) / exact_count) / log_range
        log_buckets = exact_count + (log_ratios * (bucket_count - exact_count)).long()
        buckets = torch.where(distances < exact_count, distances, log_buckets.clamp(max=bucket_count - 1))
        if self._is_encoder:
            buckets += (offsets > 0) * bucket_count
        return self._bias.T[None, :, buckets.to(self._bias.device)]


def _build_self_attention(
    config: Config, weights: Weights, kernel: Kernel, name: str
) -> Callable[..., Tensor]:
    norm = weights.build_rms_norm(f"{name}.layer_norm")
    qkv_weight = weights.concatenate_tensors(name + ".SelfAttention.{}.weight", "q", "k", "v")
    qkv_projection = kernel.build_linear(qkv_weight)
    output_projection = kernel.build_linear(weights[f"{name}.SelfAttention.o.weight"])

    def apply_layer(states: Tensor, shapes: list[tuple[int, int]], biases: list[Tensor]) -> Tensor:
        """Attend within each sequence. ``shapes`` has the count and length of each equal-length group."""
        groups, outputs = qkv_projection(norm(states)).float().split(list(map(math.prod, shapes))), []
        for qkv, shape, bias in zip(groups, shapes, biases, strict=True):
            query, key, value = qkv.view(*shape, 3, config["num_heads"], -1).permute(2, 0, 3, 1, 4)
            attended = functional.scaled_dot_product_attention(query, key, value, bias, scale=1.0)
            outputs.append(attended.transpose(1, 2).reshape(len(qkv), -1))
        return output_projection(torch.cat(outputs) if len(outputs) > 1 else outputs[0])

    return apply_layer


def _build_cross_attention(
    config: Config, weights: Weights, kernel: Kernel, name: str
) -> Callable[..., Tensor]:
    """Apply the key and value weights to the few queries instead of the many encoder tokens."""
    head_count, width = config["num_heads"], config["d_model"]
    norm, prefix = weights.build_rms_norm(f"{name}.layer_norm"), f"{name}.EncDecAttention"
    query_projection = kernel.build_linear(weights[f"{prefix}.q.weight"])
    output_projection = kernel.build_linear(weights[f"{prefix}.o.weight"])
    key_weight = weights[f"{prefix}.k.weight"].float().view(head_count, -1, width)
    value_weight = weights[f"{prefix}.v.weight"].float().view(head_count, -1, width)

    def apply_layer(states: Tensor, attend: Layer) -> Tensor:
        queries = query_projection(norm(states)).float().view(len(states), head_count, -1).transpose(0, 1)
        attended = attend((queries @ key_weight).transpose(0, 1)).view(len(states), head_count, width)
        values = attended.transpose(0, 1) @ value_weight.mT
        return output_projection(values.transpose(0, 1).reshape(len(states), -1))

    return apply_layer


def _build_encoder_attention(encoder_outputs: list[Tensor], pads_batch: bool) -> Layer:
    """Return a layer that attends from each row's queries to its encoder output, as keys and values."""
    shape = (len(encoder_outputs), -1, encoder_outputs[0].shape[1])

    def attend_each_row(queries: Tensor) -> Tensor:
        pairs = zip(queries.reshape(shape), encoder_outputs, strict=True)
        return torch.cat([(query @ encoded.T).softmax(-1) @ encoded for query, encoded in pairs])

    if not pads_batch:
        return attend_each_row
    padded = pad_sequence(encoder_outputs, batch_first=True)
    lengths = torch.tensor([len(encoded) for encoded in encoder_outputs])
    mask = (torch.arange(padded.shape[1]) < lengths[:, None, None]).to(padded.device)
    return lambda queries: (queries.reshape(shape) @ padded.mT).where(mask, -math.inf).softmax(-1) @ padded


def _build_feed_forward(config: Config, weights: Weights, kernel: Kernel, name: str) -> Layer:
    norm, prefix = weights.build_rms_norm(f"{name}.layer_norm"), f"{name}.DenseReluDense"
    down_projection = kernel.build_linear(weights[f"{prefix}.wo.weight"])
    if _get_activation(config) == "relu":
        up_projection = kernel.build_linear(weights[f"{prefix}.wi.weight"])
        return lambda states: down_projection(up_projection(norm(states)).relu_())
    gate_weight, value_weight = weights[f"{prefix}.wi_0.weight"], weights[f"{prefix}.wi_1.weight"]
    gated = kernel.build_gated_linear(gate_weight, value_weight, "gelu")
    return lambda states: down_projection(gated(norm(states)))


def _get_activation(config: Config) -> str:
    return config.get("feed_forward_proj", "gated-gelu" if config["model_type"] == "mt5" else "relu")
