import json
from types import SimpleNamespace

import numpy as np
import pytest
from support.remote import (
    build_requests,
)

from prefer.core.progress import Progress
from prefer.models import Models, local_factory
from prefer.models.local.backend import LocalBackend
from prefer.models.types import (
    Generation,
    ModelSpec,
)


def test_open_backend_scores_by_generation_under_stated_scoring(monkeypatch):
    def generate_texts(self, requests, on_result):
        on_result(0, Generation(requests[0].prefill + 'x", "confidences": {"shipping": 70}}'))

    monkeypatch.setattr(LocalBackend, "__init__", lambda self, spec, *_: vars(self).update(spec=spec))
    monkeypatch.setattr(LocalBackend, "generate_texts", generate_texts)
    with Models() as models:
        (result,) = models.get_scorer(ModelSpec("fake", scoring="stated")).score_requests(build_requests(1))
    assert np.exp(result.logprobs[2]) == pytest.approx(0.7)


@pytest.mark.parametrize(("architecture", "expected"), [("BertModel", True), ("LlamaForCausalLM", False)])
def test_is_embedding_model_reads_the_architecture(tmp_path, architecture, expected):
    (tmp_path / "config.json").write_text(json.dumps({"architectures": [architecture]}))
    for file_name in ("model.safetensors", "tokenizer.json"):
        (tmp_path / file_name).touch()
    assert Models().is_embedding_model(str(tmp_path)) is expected
    assert not Models().is_embedding_model("openai:text-embedding-3-small")


@pytest.mark.parametrize(
    ("device", "has_driver", "library", "visible_devices", "expected"),
    [
        ("auto", True, "libtorch_cuda.so", "0", 2048),
        ("auto", False, "libtorch_cuda.so", "0", 256),
        ("auto", True, "libtorch_cpu.so", "0", 256),
        ("auto", True, "libtorch_cuda.so", "", 256),
        ("cpu", True, "libtorch_cuda.so", "0", 256),
        ("cuda", False, "libtorch_cuda.so", "0", 2048),
    ],
)
def test_get_capabilities_sizes_batches_for_the_device(
    tmp_path, monkeypatch, device, has_driver, library, visible_devices, expected
):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / library).touch()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    monkeypatch.setattr(local_factory.shutil, "which", lambda name: name if has_driver else None)
    monkeypatch.setattr(
        local_factory, "find_spec", lambda _: SimpleNamespace(origin=tmp_path / "__init__.py")
    )
    monkeypatch.setattr(local_factory, "_detect_cuda", local_factory._detect_cuda.__wrapped__)
    factory = local_factory.LocalBackendFactory(Progress(), device)
    assert factory.get_capabilities("any").preferred_batch_size == expected
