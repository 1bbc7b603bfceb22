"""Engines for any architecture in transformers, on any device."""

import inspect
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from threading import Lock
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from torch import Tensor
from transformers.utils import logging

from prefer.core.errors import ModelError
from prefer.core.results import Floats
from prefer.models.local.answer_trie import AnswerTrie
from prefer.models.local.batching import map_batches, pad_tokens
from prefer.models.local.checkpoint import Checkpoint
from prefer.models.local.cpu.kernels import Kernel
from prefer.models.local.device import BATCH_TOKEN_LIMITS, translate_memory_errors
from prefer.models.local.generation import GenerationState
from prefer.models.local.tokenizer import Tokens
from prefer.models.types import Role


class TransformersEncoder:
    """Computes the token states of an embedder."""

    def __init__(self, model: Any) -> None:
        self._model, self.batch_token_limit = model, BATCH_TOKEN_LIMITS[model.device.type]

    @torch.inference_mode()
    @translate_memory_errors()
    def encode_prompts(self, prompts: Sequence[Tokens]) -> list[Tensor]:
        """Return the last hidden states of each prompt, without padding."""
        outputs = self._model(**_pad_sequences(prompts, self._model.device)).last_hidden_state.cpu().float()
        return [states[: len(prompt)] for states, prompt in zip(outputs, prompts, strict=True)]


class TransformersEngine:
    """Scores and generates with a causal or an encoder-decoder model."""

    deduplicates_prompts = False

    def __init__(self, model: Any) -> None:
        self._model, self._device, self._is_causal = model, model.device, not model.config.is_encoder_decoder
        self.batch_token_limit = self.generation_token_limit = BATCH_TOKEN_LIMITS[model.device.type]
        self._lock = Lock()  # threads can use one engine, and a forward hook must see only its own call
        parameters = inspect.signature(model.forward).parameters
        # transformers is renaming past_key_values to cache. Recurrent models have neither.
        cache_names = [name for name in ("cache", "past_key_values") if name in parameters]
        self._cache_parameter = cache_names[0] if cache_names and "position_ids" in parameters else ""
        config = model.generation_config
        start_tokens = [] if self._is_causal else [config.decoder_start_token_id, config.forced_bos_token_id]
        self._decoder_start = tuple(token for token in start_tokens if token is not None)
        model.generation_config = transformers.GenerationConfig()  # GenerationState does the sampling

    @torch.inference_mode()
    def compute_logits(
        self, prompts: Sequence[Tokens], trie: AnswerTrie, shared_prefix: Tokens
    ) -> tuple[Floats, Floats]:
        """Encode each prompt once, then decode the trie's branches: the prefixes that no other extends."""
        parents = {prefix[:-1] for prefix in trie.prefixes[1:]}
        branches = [prefix for prefix in trie.prefixes if prefix not in parents]
        # Each branch attends to its own copy of the prompt's keys and values.
        token_limit = self.batch_token_limit // len(branches)
        with self._lock, _suppress_logging(), translate_memory_errors():
            outputs = map_batches(partial(self._score_batch, trie, branches), prompts, token_limit)
        logits, hidden_states = (torch.stack(rows).numpy() for rows in zip(*outputs, strict=True))
        return logits, hidden_states

    @torch.inference_mode()
    def generate_tokens(self, states: Sequence[GenerationState]) -> Iterator[GenerationState]:
        """Run ``generate`` with a logits processor that forces the token that each state selects."""
        tokens: list[int | None] = [0] * len(states)  # the last token of each response, or None after its end

        def force_selected_tokens(_: Tensor, logits: Tensor) -> Tensor:
            for index, row_logits in enumerate(logits.float().cpu().numpy()):
                if tokens[index] is not None:
                    tokens[index] = states[index].select_token(row_logits)
            columns = torch.tensor([[token or 0] for token in tokens], device=self._device)
            return torch.full_like(logits, -torch.inf).scatter_(1, columns, 0.0)

        def find_finished_rows(*_: object, **__: object) -> Tensor:
            return torch.tensor([token is None for token in tokens], device=self._device)

        with self._lock, _suppress_logging(), translate_memory_errors():
            inputs = _pad_sequences([state.prompt for state in states], self._device, self._is_causal)
            if not self._is_causal:
                start_tokens = torch.tensor([self._decoder_start] * len(states), device=self._device)
                inputs.update(decoder_input_ids=start_tokens, decoder_start_token_id=self._decoder_start[0])
            self._model.generate(
                **inputs,
                max_new_tokens=max(state.max_steps for state in states),
                logits_processor=[force_selected_tokens],
                stopping_criteria=[find_finished_rows],
            )
        yield from states

    def _score_batch(self, trie: AnswerTrie, branches: list[Tokens], prompts: list[Tokens]) -> Iterator[Any]:
        """Return the logits and the hidden state of each prompt."""
        contexts, inputs = self._build_branch_inputs(prompts, branches)
        branch_indices = {path[:end]: i for i, path in enumerate(branches) for end in range(len(path) + 1)}
        offsets = [branch_indices[prefix] for prefix in trie.prefixes]
        rows = [index * len(branches) + offset for index in range(len(prompts)) for offset in offsets]
        columns = [len(context) - 1 + len(prefix) for context in contexts for prefix in trie.prefixes]
        selected_states = []

        def select_positions(_: object, arguments: tuple[Tensor]) -> Tensor:
            selected_states.append(arguments[0][rows, columns])
            return selected_states[0][None]

        # The hook limits the output layer to the positions that follow a trie prefix.
        with self._model.get_output_embeddings().register_forward_pre_hook(select_positions):
            logits = self._model(**inputs).logits[0][:, trie.tokens]
        hidden_states = selected_states[0][:: len(trie.prefixes)].float().cpu()
        return zip(logits.float().cpu().split(len(trie.prefixes)), hidden_states, strict=True)

    def _build_branch_inputs(
        self, prompts: list[Tokens], branches: list[Tokens]
    ) -> tuple[list[Tokens], dict[str, Any]]:
        """Return the tokens that precede each prompt's branches, and inputs with a row for each branch."""
        uses_cache = self._is_causal and bool(self._cache_parameter) and len(branches) > 1
        contexts = [prompt[-1:] if uses_cache else prompt for prompt in prompts]
        if not self._is_causal:
            contexts = [self._decoder_start] * len(prompts)
        inputs = _pad_sequences([context + path for context in contexts for path in branches], self._device)
        prompt_indices = torch.arange(len(prompts), device=self._device).repeat_interleave(len(branches))
        if not self._is_causal:
            encoder_inputs = _pad_sequences(prompts, self._device)
            encoder_states = self._model.get_encoder()(**encoder_inputs).last_hidden_state
            inputs = {
                "encoder_outputs": (encoder_states[prompt_indices],),
                "attention_mask": encoder_inputs["attention_mask"][prompt_indices],
                "decoder_input_ids": inputs["input_ids"],
            }
        elif uses_cache:
            prefill = _pad_sequences([prompt[:-1] for prompt in prompts], self._device, pad_left=True)
            prefill["position_ids"] = (prefill["attention_mask"].cumsum(dim=1) - 1).clamp(min=0)
            outputs = self._model.base_model(**prefill, use_cache=True).values()
            kv_cache = next(output for output in outputs if isinstance(output, transformers.Cache))
            kv_cache.reorder_cache(prompt_indices)
            mask = torch.cat([prefill["attention_mask"][prompt_indices], inputs["attention_mask"]], dim=1)
            positions = mask.cumsum(dim=1)[:, -inputs["input_ids"].shape[1] :] - 1
            inputs |= {self._cache_parameter: kv_cache, "attention_mask": mask, "position_ids": positions}
        return contexts, inputs | {"use_cache": uses_cache}


class _KernelLinear(torch.nn.Module):
    """Replaces ``torch.nn.Linear`` in a float32 model."""

    def __init__(self, linear: torch.nn.Linear, kernel: Kernel) -> None:
        super().__init__()
        self._stored_weight, self.bias = linear.weight.data, linear.bias  # the weight stays memory-mapped
        self._multiply = kernel.build_linear(self._stored_weight)

    @property
    def weight(self) -> Tensor:
        """The weight, for the architectures that read it instead of calling the layer."""
        return self._stored_weight.float()

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = self._multiply(inputs.flatten(end_dim=-2)).float().unflatten(0, inputs.shape[:-1])
        return outputs if self.bias is None else outputs.add_(self.bias)


def _pad_sequences(rows: Sequence[Tokens], device: torch.device, pad_left: bool = False) -> dict[str, Any]:
    tokens = torch.from_numpy(pad_tokens(rows, pad_left)).to(device)
    return {"input_ids": tokens.clamp(min=0), "attention_mask": (tokens >= 0).long()}


def load_model(
    checkpoint: Checkpoint, precision: str, device: torch.device, role: Role, kernel: Kernel | None = None
) -> Any:
    """Load a transformers model. With ``kernel``, its linear layers use it and the rest is float32."""
    head = "ForSeq2SeqLM" if checkpoint.is_encoder_decoder else "ForCausalLM"
    auto_class = getattr(transformers, "AutoModel" if role == "embedder" else f"AutoModel{head}")
    dtype = "auto" if kernel else torch.bfloat16 if precision == "bfloat16" else torch.float32
    safety_options = {"use_safetensors": True, "trust_remote_code": False, "local_files_only": True}
    try:
        with _suppress_logging(), translate_memory_errors():
            model = auto_class.from_pretrained(checkpoint.directory, dtype=dtype, **safety_options)
            if kernel:
                output_layer = model.get_output_embeddings()
                for name, module in list(model.named_modules()):
                    if type(module) is torch.nn.Linear and module is not output_layer:
                        model.set_submodule(name, _KernelLinear(module, kernel))
                model.float()
            return model.to(device).eval()
    except (OSError, ValueError, RuntimeError, ImportError, SafetensorError) as error:
        reason = str(error).partition("\n")[0] + " Choose another model."
        raise ModelError(f"transformers cannot load {checkpoint.name}: {reason}") from None


@contextmanager
def _suppress_logging() -> Generator[None]:
    """Disable transformers' warnings and progress bars, and restore the caller's settings afterwards."""
    verbosity, had_progress_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_progress_bars:
            logging.enable_progress_bar()
