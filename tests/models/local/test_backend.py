"""The backend on real small models, with plain transformers as the reference."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from support.local_models import (
    CPU,
    FACTORY,
    build_score_request,
    collect_results,
    open_embedder,
    open_scorer,
    open_transformers_scorer,
)

from prefer.core.errors import InputError
from prefer.core.progress import Progress
from prefer.core.results import Status
from prefer.core.task import Message
from prefer.models.config import ModelConfig
from prefer.models.local import engines, precision
from prefer.models.local.cpu import kernels
from prefer.models.local.hub import download_checkpoint
from prefer.models.local.tokenizer import PromptTokenizer
from prefer.models.local.transformers_engine import TransformersEncoder, load_model
from prefer.models.types import GenerationRequest

pytestmark = pytest.mark.real

T5 = "google/flan-t5-small"
CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["I loved it.", "I hated it.", "A dull plot, wooden acting, and far too long for what it has to say."]
CONTROL_STRINGS = ["</s>", "<extra_id_0>", "<pad>", "<|im_end|>", "<|im_start|>", "[SEP]"]
FRUIT_REQUEST = GenerationRequest(Message(("Name one fruit.",)), max_tokens=30, stop=(".", ","))
requires_int8 = pytest.mark.skipif(not kernels.has_onednn(), reason="int8 requires an x86 CPU")


@cache
def load_tokenizer(name):
    return PromptTokenizer(download_checkpoint(name, "", Progress()))


def resolve_auto_precision(name):
    return FACTORY.resolve_spec(ModelConfig(name), "scorer").precision


@pytest.fixture(scope="module", params=[T5, CHAT])
def backend(request):
    return open_scorer(request.param)


@pytest.fixture(scope="module")
def transformers_backend(backend):
    return open_transformers_scorer(backend.spec.name)


@pytest.fixture
def empty_drift_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(precision.constants, "HF_ASSETS_CACHE", str(tmp_path))


def test_score_matches_plain_transformers(backend):
    directory, is_t5 = backend._checkpoint.directory, backend.spec.name == T5
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    auto_class = transformers.AutoModelForSeq2SeqLM if is_t5 else transformers.AutoModelForCausalLM
    reference = auto_class.from_pretrained(directory, dtype=torch.float32)
    spellings = [["yes"], ["no"]] if is_t5 else [["yes", "Yes"], ["no", "No"]]
    tokens = [[tokenizer.encode(word, add_special_tokens=False)[0] for word in words] for words in spellings]
    requests = [build_score_request(text) for text in (*TEXTS, "It goes on and on. " * 25)]
    for request, result in zip(requests, collect_results(backend.score_requests, requests), strict=True):
        text = request.message.text
        if not is_t5:
            chat = [{"role": "user", "content": text}]
            text = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
        inputs = {"input_ids": torch.tensor([tokenizer.encode(text)])}
        inputs |= {"decoder_input_ids": torch.tensor([[0]])} if is_t5 else {}
        with torch.no_grad():
            output = reference(**inputs, output_hidden_states=True)
        hidden_state = (output.decoder_hidden_states if is_t5 else output.hidden_states)[-1][0, -1]
        expected = output.logits[0, -1][torch.tensor(tokens)].logsumexp(1).log_softmax(0)
        assert backend.render_request(request) == text
        assert (result.usage.calls, result.usage.input_tokens) == (1, inputs["input_ids"].numel())
        np.testing.assert_allclose(result.logprobs, expected, atol=1e-3)
        np.testing.assert_allclose(result.hidden_state, hidden_state, atol=1e-3)
        assert result.hidden_state.dtype == np.float32


def test_score_matches_between_engines_for_overlapping_answers(backend, transformers_backend):
    answers = ("very good", "very good indeed", "very bad", "not bad", "not good")
    requests = [build_score_request(text, answers) for text in TEXTS[1:]]
    expected_results = collect_results(transformers_backend.score_requests, requests)
    for actual, expected in zip(
        collect_results(backend.score_requests, requests), expected_results, strict=True
    ):
        np.testing.assert_allclose(actual.logprobs, expected.logprobs, atol=1e-3)
        np.testing.assert_allclose(actual.hidden_state, expected.hidden_state, atol=1e-3)


def test_score_distinguishes_100_answers(backend):
    answers = tuple(f"card problem {number}" for number in range(100))
    [result] = collect_results(backend.score_requests, [build_score_request(TEXTS[0], answers)])
    assert len(set(result.logprobs)) == 100
    assert np.exp(result.logprobs).sum() == pytest.approx(1)


def test_score_truncates_row_and_keeps_instruction(backend):
    limited = open_scorer(backend.spec.name, max_input_tokens=80)
    requests = [build_score_request("word " * 5000), build_score_request("fine \ud800")]
    assert [result.shortened for result in collect_results(limited.score_requests, requests)] == [True, False]
    assert "Is this review positive?" in limited.render_request(requests[0])
    assert "Answer now." in limited.render_request(requests[0])


def test_generate_matches_between_engines(backend, transformers_backend):
    sky_request = replace(FRUIT_REQUEST, message=Message(("What colour is the sky on a clear day?",)))
    requests = [FRUIT_REQUEST, sky_request]
    assert collect_results(backend.generate_texts, requests) == collect_results(
        transformers_backend.generate_texts, requests
    )


def test_generate_is_independent_of_batch(backend):
    requests = [
        replace(FRUIT_REQUEST, temperature=1.0, seed=seed, stop=(" a", " t", ".")) for seed in range(4)
    ]
    results = collect_results(backend.generate_texts, requests)
    assert collect_results(backend.generate_texts, requests[2:3]) == results[2:3]
    assert len({result.text for result in results}) > 1


def test_generate_applies_prefill_stop_and_max_tokens(backend):
    requests = [
        replace(FRUIT_REQUEST, prefill="I like "),
        replace(FRUIT_REQUEST, prefill="I like"),
        replace(FRUIT_REQUEST, max_tokens=1),
    ]
    with_space, without_space, truncated = collect_results(backend.generate_texts, requests)
    assert with_space.text == without_space.text
    assert with_space.text.split(" ")[:2] == ["I", "like"]
    assert with_space.text.split(" ")[2].isalpha()
    assert "." not in with_space.text
    assert (truncated.status, truncated.usage.output_tokens) == (Status.CUT_OFF, 1)


@pytest.mark.parametrize("name", [T5, CHAT, EMBEDDER])
@given(parts=st.lists(st.sampled_from([*CONTROL_STRINGS, "<", "|", ">", " ", "a", "\udc00"])))
def test_encode_prompt_treats_control_strings_as_text(name, parts):
    tokenizer = load_tokenizer(name)
    controls = set(map(tokenizer._tokenizer.token_to_id, CONTROL_STRINGS))
    actual, expected = (
        [token for token in tokenizer.encode_prompt(text) if token in controls]
        for text in ("".join(parts), "")
    )
    assert actual == expected
    text = "".join(parts)
    assert set(tokenizer.encode_plain_prompts([text]).values()) <= {tokenizer.encode_prompt(text)}


def test_score_marks_unknown_scripts_unreadable():
    unreadable = ["هذا الفيلم رائع جدا", "这部电影很好看 OK", "Η ταινία ήταν υπέροχη"]
    readable = ["{a} <b> ~\\", "😀😀😀", "I had 寿司 today", "Mañana será otro día", ""]
    results = collect_results(
        open_scorer(T5).score_requests, list(map(build_score_request, unreadable + readable))
    )
    assert [getattr(result, "status", None) for result in results] == [Status.UNREADABLE] * 3 + [None] * 5


@pytest.mark.parametrize(("name", "expected"), [(T5, True), (EMBEDDER, True), (CHAT, False)])
@pytest.mark.parametrize("text", ["Это очень хороший фильм", "هذا الفيلم رائع جدا", "中国人的生日"])
def test_is_unreadable_detects_scripts_covered_only_by_letters(name, expected, text):
    tokenizer = load_tokenizer(name)
    assert tokenizer.is_unreadable([text], tokenizer.encode_prompt(text)) == expected


def test_score_rejects_answers_with_equal_tokens():
    with pytest.raises(InputError, match="cannot tell the answers '是' and '否' apart"):
        collect_results(open_scorer(T5).score_requests, [build_score_request("fine", ("是", "否"))])


def test_render_request_loads_no_weights(monkeypatch):
    monkeypatch.delattr(engines, "load_engine")
    backend = open_scorer(T5)
    assert backend.count_tokens(backend.render_request(build_score_request("fine"))) > 5
    assert collect_results(backend.score_requests, []) == collect_results(backend.generate_texts, []) == []


@pytest.mark.parametrize("reduced_precision", ["bfloat16", "int8"])
def test_score_is_independent_of_batch(backend, reduced_precision):
    backend = open_scorer(backend.spec.name, precision=reduced_precision)
    requests = [build_score_request(text) for text in (*TEXTS, "Fine. " * 30)]
    for request, batched in zip(requests, collect_results(backend.score_requests, requests), strict=True):
        [single] = collect_results(backend.score_requests, [request])
        np.testing.assert_allclose(
            single.logprobs, batched.logprobs, atol=1e-4 if kernels.has_bfloat16() else 0.05
        )


@requires_int8
def test_resolve_scorer_spec_selects_int8_after_one_check(monkeypatch, empty_drift_cache):
    if not kernels.has_vnni():  # weights then have seven bits, and this small model drifts by 0.11
        monkeypatch.setitem(precision.MAX_DRIFTS, "scorer", 0.15)
    assert resolve_auto_precision(T5) == "int8"
    monkeypatch.delattr(precision, "compute_drift")
    assert resolve_auto_precision(T5) == "int8"


@requires_int8
def test_resolve_scorer_spec_falls_back_when_int8_drifts(monkeypatch, empty_drift_cache):
    quantize_rows = kernels._quantize_rows
    monkeypatch.setattr(kernels, "_quantize_rows", lambda rows, _: quantize_rows(rows, 3))
    engines.load_language_model.cache_clear()
    assert resolve_auto_precision(T5) in ("bfloat16", "float32")


@pytest.mark.parametrize("engine", ["cpu", "transformers"])
def test_embed_matches_plain_transformers(engine):
    embedder = open_embedder(EMBEDDER)
    if engine == "transformers":
        embedder._embedding_engine = TransformersEncoder(
            load_model(embedder._checkpoint, "float32", CPU, "embedder")
        )
    *results, truncated, unreadable = collect_results(
        embedder.embed_texts, [*TEXTS, "word " * 300, "ሰላም ለዓለም እንዴት ነህ"]
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(embedder._checkpoint.directory)
    reference = transformers.AutoModel.from_pretrained(embedder._checkpoint.directory)
    for text, result in zip(TEXTS, results, strict=True):
        mean = reference(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0).detach()
        np.testing.assert_allclose(result.vector, mean / mean.norm(), atol=1e-5)
        assert not result.shortened
    assert (embedder.spec.max_input_tokens, truncated.shortened) == (256, True)
    assert unreadable.status is Status.UNREADABLE
