import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from support.local_models import (
    collect_results,
    encode_characters,
    open_embedder,
    save_tiny_model,
    write_json_files,
)
from torch.nn.functional import normalize

from prefer.core.errors import InputError
from prefer.models.local import precision
from prefer.models.local.cpu import kernels
from prefer.models.local.cpu.bert import BertEngine

TEXT = "a good film"


def save_sentence_model(directory, pooling, layers=(), files=None, architecture="bert"):
    """Save an embedder, and return a function that computes reference token states with transformers."""
    model = save_tiny_model(directory, architecture)
    modules = [
        {"type": f"sentence_transformers.models.{name}", "path": f"{index}_{name}" if index else ""}
        for index, name in enumerate(["Transformer", "Pooling", *layers])
    ]
    write_json_files(directory, {"modules.json": modules, "1_Pooling/config.json": pooling} | (files or {}))
    return lambda text: model(encode_characters(text)).last_hidden_state[0].detach()


def assert_embedding(backend, expected, text=TEXT, **options):
    result, _ = collect_results(backend.embed_texts, [text, "another text in the batch"], **options)
    np.testing.assert_allclose(result.vector, normalize(expected, dim=0), atol=1e-5)


def compute_weighted_mean(states):
    return sum((index + 1) * state for index, state in enumerate(states))


@pytest.mark.parametrize(
    ("pooling", "pool_states"),
    [
        ({"pooling_mode_cls_token": True}, lambda states: states[0]),
        ({"pooling_mode": "cls"}, lambda states: states[0]),
        ({"pooling_mode": "mean"}, lambda states: states.mean(0)),
        ({"pooling_mode_max_tokens": True}, lambda states: states.max(0).values),
        ({"pooling_mode_lasttoken": True}, lambda states: states[-1]),
        ({"pooling_mode": "weightedmean"}, compute_weighted_mean),
        (
            {"pooling_mode": ["mean_sqrt_len_tokens", "cls"]},
            lambda states: torch.cat([states.sum(0) / 13**0.5, states[0]]),
        ),
    ],
)
def test_embed_applies_declared_pooling(tmp_path, pooling, pool_states):
    compute_states = save_sentence_model(tmp_path, pooling)
    assert_embedding(open_embedder(tmp_path), pool_states(compute_states(TEXT)))


def test_embed_applies_normalize_and_dense_layers(tmp_path):
    files = {"3_Dense/config.json": {"activation_function": "torch.nn.modules.activation.Tanh"}}
    compute_states = save_sentence_model(tmp_path, {}, ["Normalize", "Dense"], files)
    weight, bias = torch.randn(5, 32), torch.randn(5)
    save_file({"linear.weight": weight, "linear.bias": bias}, tmp_path / "3_Dense/model.safetensors")
    expected = torch.tanh(weight @ normalize(compute_states(TEXT).mean(0), dim=0) + bias)
    assert_embedding(open_embedder(tmp_path), expected)


@pytest.mark.parametrize(("include_prompt", "start"), [(True, 0), (False, 8)])
def test_embed_applies_default_prompt_and_ignores_instruction(tmp_path, include_prompt, start):
    files = {"config_sentence_transformers.json": {"prompts": {"q": "query: "}, "default_prompt_name": "q"}}
    compute_states = save_sentence_model(tmp_path, {"include_prompt": include_prompt}, files=files)
    expected = compute_states("query: " + TEXT)[start:].mean(0)
    assert_embedding(open_embedder(tmp_path), expected, instruction="is it good?")


def test_embed_passes_instruction_to_xlm_roberta_instruct_model(tmp_path):
    directory = tmp_path / "multilingual-e5-tiny-instruct"
    compute_states = save_sentence_model(directory, {}, architecture="xlm-roberta")
    backend = open_embedder(directory)
    expected = compute_states(f"Instruct: is it good?\nQuery: {TEXT}").mean(0)
    assert_embedding(backend, expected, instruction="is it good?")
    assert_embedding(backend, compute_states(TEXT).mean(0))
    assert isinstance(backend._embedding_engine, BertEngine)
    assert (backend.count_tokens(TEXT), backend.spec.max_input_tokens) == (13, 128)


@pytest.mark.parametrize(
    "files",
    [
        {"sentence_bert_config.json": {"max_seq_length": 24}},
        {"tokenizer_config.json": {"model_max_length": 24}},
    ],
)
def test_embed_truncates_to_declared_maximum_length(tmp_path, files):
    compute_states = save_sentence_model(tmp_path, {}, files=files)
    [result] = collect_results(open_embedder(tmp_path).embed_texts, [TEXT * 4])
    assert result.shortened
    np.testing.assert_allclose(result.vector, normalize(compute_states(TEXT * 2).mean(0), dim=0), atol=1e-5)


def test_embed_lowercases_input_when_declared(tmp_path):
    compute_states = save_sentence_model(
        tmp_path, {}, files={"sentence_bert_config.json": {"do_lower_case": True}}
    )
    assert_embedding(open_embedder(tmp_path), compute_states(TEXT).mean(0), TEXT.upper())


def test_embed_keeps_format_1_pooling_for_saved_spec(tmp_path):
    files = {
        "config_sentence_transformers.json": {"prompts": {"q": "Instruct: "}, "default_prompt_name": "q"}
    }
    compute_states = save_sentence_model(tmp_path, {"pooling_mode": "cls"}, files=files)
    revision = open_embedder(tmp_path)._checkpoint.compute_fingerprint()
    backend = open_embedder(tmp_path, answer_format="", revision=revision)
    assert_embedding(backend, compute_states(TEXT).mean(0), instruction="is it good?")


@pytest.mark.parametrize(
    ("pooling", "layers", "reason"),
    [
        ({"pooling_mode": "median"}, [], "got 'median'"),
        ({}, ["LSTM"], "'LSTM'"),
        ({}, ["Dense"], "safetensors"),
    ],
)
def test_resolve_embedder_spec_rejects_unsupported_modules(tmp_path, pooling, layers, reason):
    save_sentence_model(tmp_path, pooling, layers)
    with pytest.raises(InputError, match=reason):
        open_embedder(tmp_path)


@pytest.mark.skipif(not kernels.has_onednn(), reason="int8 requires an x86 CPU")
@pytest.mark.parametrize(("max_drift", "expected"), [(10.0, "int8"), (0.0, "float32")])
def test_resolve_embedder_spec_checks_int8_for_large_model(tmp_path, monkeypatch, max_drift, expected):
    save_sentence_model(tmp_path, {})
    monkeypatch.setattr(precision.constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setitem(precision.MAX_DRIFTS, "embedder", max_drift)
    assert open_embedder(tmp_path).spec.precision == "float32"
    monkeypatch.setattr(precision, "MIN_QUANTIZED_EMBEDDER_PARAMETERS", 0)
    assert open_embedder(tmp_path).spec.precision == expected
