"""Compares inference engines on the CPU: python -m benchmarks.engines DATA/DATASET

Each engine runs in a new process on one thread, and is timed in CPU seconds. Drift is the precision check's
measure, from float32 transformers. One engine needs ``pip install torchao``.
"""

import csv
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path

import click
import numpy as np

from benchmarks.markdown import format_table

MODELS = "google/flan-t5-base,sentence-transformers/all-MiniLM-L6-v2,HuggingFaceTB/SmolLM2-135M-Instruct"
ENGINES = "float32,specialized,linear-swap,torchao"  # the first is the reference
INSTRUCTION = "Is this question about a person, a place or a number?\nQuestion: "
ANSWERS = ("person", "place", "number")


def load_engine(name, checkpoint, role):
    """Return the engine ``name``. All but ``float32`` have int8 weights."""
    import torch

    from prefer.models.local.cpu.kernels import select_kernel
    from prefer.models.local.engines import build_engine

    if name == "specialized":
        return build_engine(checkpoint, "int8", torch.device("cpu"), role)
    if name != "torchao":
        sys.modules["torchao"] = None  # transformers would spend seconds importing it
    kernel = select_kernel("int8", checkpoint.is_causal) if name == "linear-swap" else None
    from prefer.models.local.transformers_engine import TransformersEncoder, TransformersEngine, load_model

    model = load_model(checkpoint, "float32", torch.device("cpu"), role, kernel)
    if name == "torchao":
        from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_

        stack = model.get_encoder() if checkpoint.is_encoder_decoder else model.base_model
        quantize_(stack, Int8DynamicActivationInt8WeightConfig())  # the stack that reads the prompt
    return (TransformersEncoder if role == "embedder" else TransformersEngine)(model)


def measure_engine(name, model, texts):
    """Return the CPU seconds of this process after loading and after ``texts``, and the features."""
    from prefer.core.progress import Progress
    from prefer.models.local.answer_trie import build_answer_trie
    from prefer.models.local.batching import map_batches
    from prefer.models.local.hub import download_checkpoint
    from prefer.models.local.tokenizer import PromptTokenizer

    checkpoint = download_checkpoint(model, "", Progress())
    tokenizer = PromptTokenizer(checkpoint)
    engine = load_engine(name, checkpoint, "scorer" if checkpoint.is_generative else "embedder")
    start_seconds = time.process_time()
    if not checkpoint.is_generative:
        outputs = map_batches(engine.encode_prompts, list(map(tokenizer.encode_prompt, texts)), 1024)
        return start_seconds, time.process_time(), [np.stack([states.mean(dim=0) for states in outputs])]
    if name != "specialized":
        engine.batch_token_limit = 1024  # less padding than the default
    shared_prefix, *prompts = (tokenizer.encode_prompt(INSTRUCTION + text) for text in ("", *texts))
    trie = build_answer_trie(ANSWERS, tokenizer)
    logits, hidden_states = engine.compute_logits(prompts, trie, shared_prefix)
    logprobs = trie.compute_logprobs(logits)
    return start_seconds, time.process_time(), [logprobs - logprobs.mean(axis=1)[:, None], hidden_states]


@click.command()
@click.argument("dataset", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--models", default=MODELS, show_default=True)
@click.option("--engines", default=ENGINES, show_default=True)
@click.option("--rows", "row_count", default=100, show_default=True)
def main(dataset: Path, models: str, engines: str, row_count: int) -> None:
    """Time each engine on the first column of the first rows of DATASET/train.csv."""
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    from prefer.models.local.precision import compute_drift

    with (dataset / "train.csv").open(newline="", encoding="utf-8-sig") as file:
        texts = [row[0] for row in islice(csv.reader(file), 1, row_count + 1)]
    click.echo(format_table(["Model", "Engine", "Start-up, s", "Row, ms", "Process, s", "Drift"], []))
    for model in models.split(","):
        reference = None
        for name in engines.split(","):
            with ProcessPoolExecutor(max_workers=1, max_tasks_per_child=1) as executor:  # spawns a process
                future = executor.submit(measure_engine, name, model, texts)
            if error := future.exception():
                click.echo(f"| {model} | {name} | {type(error).__name__}: {str(error)[:200]!r} |")
                continue
            start, end, features = future.result()
            reference = reference or features
            timings = f"{start:.1f} | {1000 * (end - start) / len(texts):.1f} | {end:.1f}"
            click.echo(f"| {model} | {name} | {timings} | {compute_drift(features, reference):.3f} |")


if __name__ == "__main__":
    main()
