"""The CPU engines and the transformers engine on tiny random-weight models."""

from copy import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.local_models import (
    CPU,
    VOCABULARY,
    build_score_request,
    collect_results,
    encode_characters,
    open_embedder,
    open_scorer,
    open_transformers_scorer,
    save_tiny_model,
)

from prefer.core.task import Message
from prefer.models.local.cpu import kernels, t5
from prefer.models.local.cpu.llama import LlamaEngine
from prefer.models.local.engines import build_engine
from prefer.models.local.precision import compute_drift
from prefer.models.types import GenerationRequest

BRANCHING_ANSWERS = ("very good", "very good indeed", "very bad", "not bad", "not good")
REQUESTS = [
    build_score_request(text, BRANCHING_ANSWERS) for text in ("a dull and long film", "fine", "so so")
]
SAMPLE_REQUESTS = [
    GenerationRequest(Message(("write a list",)), seed, 8, 1.0, prefill, (".",), allow_truncation=True)
    for prefill in ("a: red", "a: green", "a: red one", "")
    for seed in range(3)
]
requires_int8 = pytest.mark.skipif(not kernels.has_onednn(), reason="int8 requires an x86 CPU")


def assert_equal_scores(actual_results, expected_results):
    for actual, expected in zip(actual_results, expected_results, strict=True):
        np.testing.assert_allclose(actual.logprobs, expected.logprobs, atol=1e-3)
        np.testing.assert_allclose(actual.hidden_state, expected.hidden_state, atol=1e-3)


@pytest.mark.parametrize("architecture", ["t5", "mt5", "llama"])
def test_compute_logits_matches_between_engines(tmp_path, architecture):
    save_tiny_model(tmp_path, architecture)
    assert_equal_scores(
        collect_results(open_scorer(tmp_path).score_requests, REQUESTS),
        collect_results(open_transformers_scorer(tmp_path).score_requests, REQUESTS),
    )


def test_compute_logits_matches_with_the_padding_of_a_gpu(tmp_path):
    save_tiny_model(tmp_path, "t5")
    backend = open_scorer(tmp_path)
    expected = collect_results(backend.score_requests, REQUESTS)
    backend._scoring_engine = copy(backend._scoring_engine)
    backend._scoring_engine._pads_batches = True
    assert_equal_scores(collect_results(backend.score_requests, REQUESTS), expected)


def test_compute_logits_runs_both_t5_stacks_in_bfloat16_as_on_a_gpu(tmp_path, monkeypatch):
    save_tiny_model(tmp_path, "t5")
    backend, kernel = open_scorer(tmp_path), kernels.select_kernel("bfloat16", device_type="cuda")
    expected = collect_results(backend.score_requests, REQUESTS)
    monkeypatch.setattr(t5, "select_unpacked_kernel", lambda: kernel)
    backend._scoring_engine = build_engine(backend._checkpoint, "bfloat16", CPU, "scorer", kernel)
    backend._scoring_engine._pads_batches = True
    for actual, reference in zip(collect_results(backend.score_requests, REQUESTS), expected, strict=True):
        np.testing.assert_allclose(np.exp(actual.logprobs), np.exp(reference.logprobs), atol=0.02)


@requires_int8
@pytest.mark.parametrize("architecture", ["qwen2", "gemma", "umt5"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_score_approximates_float32_at_int8_in_any_architecture(tmp_path, architecture, dtype):
    save_tiny_model(tmp_path, architecture, dtype)
    backends = [open_scorer(tmp_path, precision=precision) for precision in ("int8", "float32")]
    actual, expected = (
        np.stack([result.hidden_state for result in collect_results(backend.score_requests, REQUESTS)])
        for backend in backends
    )
    assert 1e-4 < np.linalg.norm(actual - expected) / np.linalg.norm(expected) < 0.15
    [result] = collect_results(backends[0].generate_texts, SAMPLE_REQUESTS[:1])
    assert result.text.startswith("a: red")


@requires_int8
def test_embed_approximates_float32_at_int8_in_any_architecture(tmp_path):
    save_tiny_model(tmp_path, "mpnet")
    texts = ["a dull and long film", "fine", "so so"]
    actual, expected = (
        np.stack([result.vector for result in collect_results(backend.embed_texts, texts)])
        for backend in (open_embedder(tmp_path, precision="int8"), open_embedder(tmp_path))
    )
    assert 1e-4 < compute_drift([actual], [expected]) < 0.25


@requires_int8
def test_generate_runs_t5_in_float32_at_int8(tmp_path):
    save_tiny_model(tmp_path, "t5")
    assert (
        open_scorer(tmp_path, precision="int8")._generation_engine is open_scorer(tmp_path)._generation_engine
    )


def test_compute_logits_matches_with_and_without_kv_cache(tmp_path):
    save_tiny_model(tmp_path, "gpt2")
    cached, uncached = open_transformers_scorer(tmp_path), open_transformers_scorer(tmp_path)
    assert cached._scoring_engine._cache_parameter
    uncached._scoring_engine._cache_parameter = ""
    assert_equal_scores(
        collect_results(cached.score_requests, REQUESTS), collect_results(uncached.score_requests, REQUESTS)
    )


def test_compute_logits_encodes_each_row_once(tmp_path):
    save_tiny_model(tmp_path, "t5")
    backend, row_counts = open_transformers_scorer(tmp_path), []
    encoder = backend._scoring_engine._model.get_encoder()
    encoder.register_forward_hook(lambda _, __, output: row_counts.append(len(output.last_hidden_state)))
    collect_results(backend.score_requests, REQUESTS)
    assert sum(row_counts) == len(REQUESTS)


def test_score_retries_smaller_batches_when_device_is_out_of_memory(tmp_path):
    save_tiny_model(tmp_path, "t5")
    backend = open_transformers_scorer(tmp_path)
    expected = collect_results(backend.score_requests, REQUESTS)

    def limit_memory(_, __, output):
        if len(output.last_hidden_state) > 1:
            raise torch.OutOfMemoryError

    backend._scoring_engine._model.get_encoder().register_forward_hook(limit_memory)
    assert_equal_scores(collect_results(backend.score_requests, REQUESTS), expected)


@pytest.mark.parametrize(("is_format_1", "scale"), [(False, 1.0), (True, 32**-0.5)])
def test_score_scales_mt5_logits_only_for_format_1_spec(tmp_path, is_format_1, scale):
    model, request = save_tiny_model(tmp_path, "mt5"), build_score_request("fine")
    backend = open_scorer(tmp_path)
    if is_format_1:
        backend = open_scorer(tmp_path, revision=backend._checkpoint.compute_fingerprint())
    output = model(encode_characters(request.message.text), decoder_input_ids=torch.tensor([[1]]))
    logits = output.logits[0, 0, [VOCABULARY["y"], VOCABULARY["n"]]].detach()
    [result] = collect_results(backend.score_requests, [request])
    np.testing.assert_allclose(result.logprobs, (logits * scale).log_softmax(0), atol=1e-4)


def test_generate_tokens_matches_transformers_and_single_requests(tmp_path):
    save_tiny_model(tmp_path, "llama")
    backend = open_scorer(tmp_path)
    results = collect_results(backend.generate_texts, SAMPLE_REQUESTS)
    assert len({result.text for result in results}) > 8
    assert results == collect_results(open_transformers_scorer(tmp_path).generate_texts, SAMPLE_REQUESTS)
    assert results == [collect_results(backend.generate_texts, [request])[0] for request in SAMPLE_REQUESTS]


def test_generate_tokens_prefills_each_distinct_prefix_once(tmp_path, monkeypatch):
    save_tiny_model(tmp_path, "llama")
    token_counts, run_forward = [], LlamaEngine._run_forward

    def count_tokens(engine, spans):
        token_counts.append(sum(len(span.tokens) for span in spans))
        return run_forward(engine, spans)

    monkeypatch.setattr(LlamaEngine, "_run_forward", count_tokens)
    collect_results(open_scorer(tmp_path).generate_texts, SAMPLE_REQUESTS)
    assert token_counts[0] == 1 + len("write a list\nAnswer:" + "a: red one" + "green")
    assert len(token_counts) == 8


def test_generate_forces_prefill_in_encoder_decoder(tmp_path):
    save_tiny_model(tmp_path, "t5")
    request = replace(SAMPLE_REQUESTS[0], max_tokens=1, stop=())
    [result] = collect_results(open_scorer(tmp_path).generate_texts, [request])
    assert (result.text[:6], result.usage.output_tokens) == ("a: red", 1)
