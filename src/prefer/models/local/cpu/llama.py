"""Llama's forward pass with tree attention, so a prefix common to several sequences is computed once."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from prefer.core.results import Floats
from prefer.models.local.answer_trie import AnswerTrie
from prefer.models.local.batching import map_batches
from prefer.models.local.checkpoint import Config
from prefer.models.local.cpu.kernels import Kernel, Layer
from prefer.models.local.cpu.weights import Weights
from prefer.models.local.generation import GenerationState
from prefer.models.local.tokenizer import Tokens

_FORWARD_TOKEN_LIMIT = 512  # keeps a layer's activations in the CPU cache
_MAX_KV_CACHE_BYTES = 2_500_000_000  # keeps the default scorer and writer together under 8 GB
_MAX_GENERATION_TOKENS = 8192  # bounds the attention masks, which are quadratic in the tokens


@dataclass(frozen=True)
class _Span:
    """Tokens for the last slots that ``mask`` covers. The earlier slots of ``kv_cache`` are already filled.

    If ``prefix_cache`` is set, the earlier slots are first copied from it.
    """

    tokens: list[int]
    positions: Tensor
    mask: Tensor
    kv_cache: Tensor
    prefix_cache: Tensor | None

    def __len__(self) -> int:
        return len(self.tokens)


class _TokenTree:
    """Tokens in the order of their KV cache slots. Each attends to itself and its ancestors."""

    def __init__(self, capacity: int, kv_cache: Tensor) -> None:
        self.tokens: list[int] = []
        self.kv_cache = kv_cache
        self._attention_mask = np.zeros((capacity, capacity), dtype=bool)
        self._slots: dict[tuple[int, int], int] = {}

    def insert_tokens(self, tokens: Iterable[int], parent: int = -1) -> int:
        """Add a path below the slot ``parent``, reusing existing nodes, and return its last slot."""
        for token in tokens:
            slot = self._slots.setdefault((parent, token), len(self.tokens))
            if slot == len(self.tokens):
                self.tokens.append(token)
                if parent >= 0:
                    self._attention_mask[slot] = self._attention_mask[parent]
                self._attention_mask[slot, slot] = True
            parent = slot
        return parent

    def build_span(self, start: int, end: int | None = None, prefix_cache: Tensor | None = None) -> _Span:
        """Return the slots from ``start`` to ``end``, by default the last."""
        end = len(self.tokens) if end is None else end
        visible = torch.from_numpy(self._attention_mask[start:end, :end])
        mask = torch.where(visible, 0.0, -torch.inf)
        return _Span(self.tokens[start:end], visible.sum(dim=1) - 1, mask, self.kv_cache, prefix_cache)


class LlamaEngine:
    """Scores and generates with a Llama model."""

    batch_token_limit = 4096  # enough rows to amortize the shared prefix
    deduplicates_prompts = True

    @staticmethod
    def supports_config(config: Config) -> bool:
        """Return whether this engine implements the architecture in ``config``."""
        rope = config.get("rope_parameters") or config.get("rope_scaling") or {"rope_type": "default"}
        return (
            config.get("model_type") == "llama"
            and config.get("hidden_act", "silu") == "silu"
            and rope.get("rope_type") == "default"
            and not (config.get("attention_bias") or config.get("mlp_bias"))
        )

    def __init__(self, config: Config, weights: Weights, kernel: Kernel) -> None:
        self._kernel = kernel
        self._embedding = weights["model.embed_tokens.weight"]
        self._output_embedding = weights.read_output_embedding(self._embedding)
        self._norm = weights.build_rms_norm("model.norm")
        self._blocks = [_Block(config, weights, kernel, i) for i in range(config["num_hidden_layers"])]
        theta = (config.get("rope_parameters") or config).get("rope_theta", 10000.0)
        head_width = self._blocks[0].head_width
        self._frequencies = 1.0 / theta ** (torch.arange(0, head_width, 2) / head_width)
        bytes_per_token = self._allocate_kv_cache(1).nbytes
        self.generation_token_limit = min(_MAX_KV_CACHE_BYTES // bytes_per_token, _MAX_GENERATION_TOKENS)

    @torch.inference_mode()
    def compute_logits(
        self, prompts: Sequence[Tokens], trie: AnswerTrie, shared_prefix: Tokens
    ) -> tuple[Floats, Floats]:
        """Compute ``shared_prefix`` once. Each prompt then overwrites the cache slots that follow it."""
        prefix_length = _count_common_tokens([shared_prefix, *(prompt[:-1] for prompt in prompts)])
        kv_cache = self._allocate_kv_cache(max(map(len, prompts)) + len(trie.prefixes))
        spans, output_indices = [], []
        for prompt in prompts:
            tree = _TokenTree(len(prompt) + len(trie.prefixes), kv_cache)
            last_slot = tree.insert_tokens(prompt)
            slots = [tree.insert_tokens(path, last_slot) for path in trie.prefixes]
            output_indices.append([slot - prefix_length for slot in slots])
            spans.append(tree.build_span(prefix_length))
        if prefix_length:
            self._run_forward([tree.build_span(0, prefix_length)])
        outputs = map_batches(self._run_forward, spans, _FORWARD_TOKEN_LIMIT)
        states = torch.stack([output[rows] for output, rows in zip(outputs, output_indices, strict=True)])
        logits = states.double() @ self._output_embedding[trie.tokens].double().T
        return logits.numpy(), states[:, 0].clone().numpy()

    @torch.inference_mode()
    def generate_tokens(self, states: Sequence[GenerationState]) -> Iterator[GenerationState]:
        """Decode all responses in one batch. Each distinct prompt has a tree that bounds its attention."""
        trees, hidden_states = self._prefill_prompts(states)
        # Each active response has a slot in its tree, and a row in ``hidden_states``.
        slots = {state: len(state.prompt) - 1 for state in states}
        rows = {(prompt, len(prompt) - 1): row for row, prompt in enumerate(trees)}
        while slots:
            logits = self._output_projection(hidden_states).float().numpy()
            starts = {prompt: len(tree.tokens) for prompt, tree in trees.items()}
            for state, slot in list(slots.items()):
                token = state.select_token(logits[rows[state.prompt, slot]])
                if token is None:
                    del slots[state]
                    yield state
                else:
                    slots[state] = trees[state.prompt].insert_tokens([token], slot)
            trees = {prompt: tree for prompt, tree in trees.items() if len(tree.tokens) > starts[prompt]}
            nodes = [(key, slot) for key in trees for slot in range(starts[key], len(trees[key].tokens))]
            rows = {node: row for row, node in enumerate(nodes)}
            if trees:
                spans = [tree.build_span(starts[prompt]) for prompt, tree in trees.items()]
                hidden_states = torch.cat(self._run_forward(spans))

    def _prefill_prompts(self, states: Sequence[GenerationState]) -> tuple[dict[Tokens, _TokenTree], Tensor]:
        """Return a tree for each distinct prompt, and the hidden state after each of those prompts."""
        capacities = {prompt: len(prompt) for prompt in sorted(state.prompt for state in states)}
        for state in states:
            capacities[state.prompt] += state.max_steps
        trees: dict[Tokens, _TokenTree] = {}
        batches: list[list[_Span]] = [[]]
        previous_prompt: Tokens = ()
        for prompt, capacity in capacities.items():
            tree = trees[prompt] = _TokenTree(capacity, self._allocate_kv_cache(capacity))
            tree.insert_tokens(prompt)
            # In sorted order, the previous prompt has the longest common prefix of all earlier prompts.
            start = _count_common_tokens([previous_prompt, prompt[:-1]])
            if sum(map(len, batches[-1])) >= _FORWARD_TOKEN_LIMIT:
                batches.append([])
            prefix_cache = trees[previous_prompt].kv_cache if start else None
            batches[-1].append(tree.build_span(start, prefix_cache=prefix_cache))
            previous_prompt = prompt
        return trees, torch.stack([output[-1] for batch in batches for output in self._run_forward(batch)])

    @cached_property
    def _output_projection(self) -> Layer:
        return self._kernel.build_linear(self._output_embedding)

    def _allocate_kv_cache(self, capacity: int) -> Tensor:
        """Allocate keys and values for every layer. Slots that are never written use no physical memory."""
        block = self._blocks[0]
        return torch.empty(len(self._blocks), 2, 1, block.kv_head_count, capacity, block.head_width)

    def _run_forward(self, spans: list[_Span]) -> tuple[Tensor, ...]:
        """Return the last hidden states of each span. Each layer processes the spans in order."""
        angles = torch.cat([span.positions for span in spans])[:, None, None] * self._frequencies
        cosines, sines = angles.cos().repeat(1, 1, 2), torch.cat([-angles.sin(), angles.sin()], dim=2)
        states = self._embedding[[token for span in spans for token in span.tokens]].float()
        for block in self._blocks:
            block.update_states(states, cosines, sines, spans)
        return self._norm(states).split(list(map(len, spans)))


class _Block:
    def __init__(self, config: Config, weights: Weights, kernel: Kernel, index: int) -> None:
        name = f"model.layers.{index}"
        self._index, self._head_count = index, config["num_attention_heads"]
        self.kv_head_count: int = config.get("num_key_value_heads") or self._head_count
        self.head_width: int = config.get("head_dim") or config["hidden_size"] // self._head_count
        self._attention_norm = weights.build_rms_norm(f"{name}.input_layernorm")
        qkv_weight = weights.concatenate_tensors(name + ".self_attn.{}_proj.weight", "q", "k", "v")
        self._qkv_projection = kernel.build_linear(qkv_weight)
        self._output_projection = kernel.build_linear(weights[f"{name}.self_attn.o_proj.weight"])
        self._feed_forward_norm = weights.build_rms_norm(f"{name}.post_attention_layernorm")
        gate_weight, up_weight = (weights[f"{name}.mlp.{part}_proj.weight"] for part in ("gate", "up"))
        self._up_projection = kernel.build_gated_linear(gate_weight, up_weight, "swish")
        self._down_projection = kernel.build_linear(weights[f"{name}.mlp.down_proj.weight"])

    def update_states(self, states: Tensor, cosines: Tensor, sines: Tensor, spans: list[_Span]) -> None:
        """Apply the block in place. Each span stores its keys and values in its cache, and attends to it."""
        qkv = self._qkv_projection(self._attention_norm(states)).float().unflatten(1, (-1, self.head_width))
        queries_and_keys = qkv[:, : -self.kv_head_count]
        rotated = queries_and_keys.roll(self.head_width // 2, dims=2)
        queries_and_keys.mul_(cosines).addcmul_(rotated, sines)
        outputs = []
        for span, span_qkv in zip(spans, qkv.split(list(map(len, spans))), strict=True):
            token_count, end = span.mask.shape
            start, kv_cache = end - token_count, span.kv_cache[self._index]
            if span.prefix_cache is not None:
                kv_cache[:, :, :, :start] = span.prefix_cache[self._index, :, :, :, :start]
            heads = span_qkv.transpose(0, 1)
            kv_cache[:, 0, :, start:end] = heads[self._head_count :].unflatten(0, (2, -1))
            keys, values = kv_cache[:, :, :, :end]
            attended = functional.scaled_dot_product_attention(
                heads[None, : self._head_count], keys, values, span.mask, enable_gqa=True
            )
            outputs.append(attended[0].transpose(0, 1).reshape(token_count, -1))
        states += self._output_projection(torch.cat(outputs))
        states += self._down_projection(self._up_projection(self._feed_forward_norm(states)))


def _count_common_tokens(sequences: Sequence[Tokens]) -> int:
    """Return the length of the longest prefix common to all ``sequences``."""
    columns = enumerate(zip(*sequences, strict=False))
    return next((index for index, column in columns if len(set(column)) > 1), min(map(len, sequences)))
