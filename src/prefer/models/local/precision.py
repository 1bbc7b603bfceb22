"""Select the fastest precision whose results stay close to float32 for a model on this machine."""

import hashlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import constants

from prefer.core.errors import InputError
from prefer.core.progress import Progress
from prefer.core.results import Floats
from prefer.models.local import engines
from prefer.models.local.answer_trie import build_answer_trie
from prefer.models.local.checkpoint import Checkpoint
from prefer.models.local.cpu.kernels import UpcastingKernel, has_bfloat16, has_onednn, has_vnni
from prefer.models.local.device import has_fast_bfloat16, resolve_device
from prefer.models.local.embedding import load_embedding_pipeline
from prefer.models.local.tokenizer import PromptTokenizer
from prefer.models.types import Role

MAX_DRIFTS = {
    "scorer": 0.1,  # an error this small against the variation between texts did not change macro-F1
    "embedder": 0.25,  # adds about 6% to the variance, spread over all dimensions of the vector
    "writer": 0.4,  # a writer's output is validated before use, and its memory matters more
}
MIN_QUANTIZED_EMBEDDER_PARAMETERS = 100e6  # smaller embedders take little of a run's time in float32
_KERNEL_VERSION = 1  # increment to invalidate cached drifts when the kernels or the probe change
_PROBE_INSTRUCTION = "Is this good news, bad news or a question? Reply good, bad or question.\nText: "
_PROBE_ANSWERS = ("good", "bad", "question")
_PROBE_TEXTS = (
    "The parcel came a day early and I love it!",
    "App crashes on start since v2.4.1 (error 0x80).",
    "How far is the station from the old harbour?",
    "you people are useless, never again",
    "The council approved 300 new homes on Tuesday.",
    "Not bad, though I doubt I would pay for it.",
)


class PrecisionSelector:
    """Measures each precision's drift from float32, once for each revision and type of machine."""

    def __init__(self, checkpoint: Checkpoint, role: Role, device: str, progress: Progress) -> None:
        self._checkpoint, self._device, self._progress = checkpoint, resolve_device(device), progress
        self._role, self._max_drift = role, MAX_DRIFTS[role]
        self._probe_role: Role = "embedder" if role == "embedder" else "scorer"
        self._supports_int8 = self._device.type == "cpu" and has_onednn() and not checkpoint.is_quantized
        self._reference_outputs: list[Floats] = []

    def select_precision(self, requested: str) -> str:
        """Return ``requested``, or for ``"auto"`` the fastest precision within the role's ``MAX_DRIFTS``."""
        checkpoint, name = self._checkpoint, self._checkpoint.name
        if requested == "int8" and not self._supports_int8:
            raise InputError(
                f"precision='int8' requires an unquantized model on an x86 CPU, got {name} on "
                f"{self._device.type}. Pass --precision auto."
            )
        if requested == "int8" and (drift := self._measure_drift("int8")) > self._max_drift:
            note = f"int8 changes the scores of {name} by {drift:.0%}, which may reduce accuracy."
            self._progress.print_note(note)
        if requested != "auto":
            return requested
        if self._role == "embedder" and checkpoint.parameter_count < MIN_QUANTIZED_EMBEDDER_PARAMETERS:
            return "float32"
        if self._supports_int8 and self._measure_drift("int8") <= self._max_drift:
            return "int8"
        return "bfloat16" if self._accepts_bfloat16() else "float32"

    def _accepts_bfloat16(self) -> bool:
        config, is_fast = self._checkpoint.config, has_fast_bfloat16(self._device)
        if self._role == "writer":  # a specialized CPU engine emulates bfloat16, in half the memory
            engine_class = engines.find_specialized_engine(self._checkpoint, self._device, "scorer")
            return is_fast or (self._device.type == "cpu" and engine_class is not None)
        is_native = self._role == "scorer" and "bfloat16" in (config.get("dtype"), config.get("torch_dtype"))
        return is_fast and (is_native or self._measure_drift("bfloat16") <= self._max_drift)

    def _measure_drift(self, precision: str) -> float:
        # Relative drift misses large logits, at which rounding to bfloat16 moves probabilities the most.
        bounds_logprobs = (self._probe_role, precision) == ("scorer", "bfloat16")
        probe_name = precision + ("embedder" if self._role == "embedder" else "logprobs" * bounds_logprobs)
        accelerator = None if self._device.type == "cpu" else self._device
        machine = (torch.__version__, accelerator, has_bfloat16(), has_vnni(), _KERNEL_VERSION)
        key = hashlib.sha256(repr((self._checkpoint.revision, probe_name, machine)).encode())
        path = Path(constants.HF_ASSETS_CACHE, "prefer", "precision", key.hexdigest()[:32])
        with suppress(OSError, ValueError):
            return float(path.read_text())
        self._progress.start_activity(f"Checking {self._checkpoint.name} at {precision}")
        self._reference_outputs = self._reference_outputs or self._run_probe("float32")
        outputs = self._run_probe(precision)
        drift = compute_drift(outputs, self._reference_outputs)
        if bounds_logprobs:  # an error of 0.1 in centered log-probabilities moves a probability by up to 0.05
            drift = max(drift, float(np.abs(outputs[0] - self._reference_outputs[0]).max()))
        if drift > MAX_DRIFTS["writer"]:
            engines.load_language_model.cache_clear()  # no role uses this engine, so release its memory
        with suppress(OSError):  # a missing or empty file only repeats the check
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(repr(drift))
        return drift

    def _run_probe(self, precision: str) -> list[Floats]:
        """Return a classifier's features: embeddings, or centered log-probabilities and hidden states."""
        arguments = (self._checkpoint, precision, self._device, self._probe_role)
        if precision == "float32":  # the reference runs once, so it is neither packed nor cached
            engine = engines.build_engine(*arguments, UpcastingKernel() if self._supports_int8 else None)
        else:
            engine = engines.load_engine(*arguments)
        tokenizer = PromptTokenizer(self._checkpoint, use_template=self._role != "embedder")
        if self._role == "embedder":
            pipeline = load_embedding_pipeline(self._checkpoint)
            prefix = pipeline.format_prefix(_PROBE_INSTRUCTION.partition("\n")[0])
            outputs = engine.encode_prompts([tokenizer.encode_prompt(prefix + text) for text in _PROBE_TEXTS])
            return [np.stack([pipeline.compute_vector(hidden_states) for hidden_states in outputs])]
        trie = build_answer_trie(_PROBE_ANSWERS, tokenizer)
        shared, *prompts = (tokenizer.encode_prompt(_PROBE_INSTRUCTION + end) for end in ("", *_PROBE_TEXTS))
        logits, hidden_states = engine.compute_logits(prompts, trie, shared)
        logprobs = trie.compute_logprobs(logits)
        return [logprobs - logprobs.mean(axis=1, keepdims=True), hidden_states]


def compute_drift(outputs: list[Floats], reference_outputs: list[Floats]) -> float:
    """Return the largest error as a fraction of the reference's variation between texts."""
    relative_errors = [
        np.linalg.norm(output - reference) / np.linalg.norm(reference - reference.mean(axis=0))
        for output, reference in zip(outputs, reference_outputs, strict=True)
    ]
    return float(np.nan_to_num(np.max(relative_errors), nan=np.inf))
