import pytest
from safetensors.torch import load_file, save_file
from support.local_models import FACTORY, save_tiny_model

from prefer.models.config import ModelConfig
from prefer.models.local import precision
from prefer.models.local.cpu import kernels


@pytest.fixture(autouse=True)
def empty_drift_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(precision.constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))


@pytest.mark.skipif(not kernels.has_onednn(), reason="int8 requires an x86 CPU")
@pytest.mark.parametrize("role", ["scorer", "writer"])
@pytest.mark.parametrize(("max_drift", "is_int8"), [(10.0, True), (0.0, False)])
def test_resolve_spec_checks_int8_for_any_architecture(tmp_path, monkeypatch, role, max_drift, is_int8):
    save_tiny_model(tmp_path, "qwen2")
    monkeypatch.setitem(precision.MAX_DRIFTS, role, max_drift)
    assert (FACTORY.resolve_spec(ModelConfig(str(tmp_path)), role).precision == "int8") is is_int8


@pytest.mark.parametrize(("logit_scale", "expected"), [(0.1, "bfloat16"), (100.0, "float32")])
def test_resolve_spec_rejects_bfloat16_for_large_logit_errors(tmp_path, monkeypatch, logit_scale, expected):
    """The scale of the logits does not change their relative drift, only the error in probabilities."""
    save_tiny_model(tmp_path, "llama")
    weights = {name: tensor.clone() for name, tensor in load_file(tmp_path / "model.safetensors").items()}
    weights["lm_head.weight"] *= logit_scale
    save_file(weights, tmp_path / "model.safetensors")
    monkeypatch.setattr(precision, "has_onednn", lambda: False)
    monkeypatch.setattr(precision, "has_fast_bfloat16", lambda _: True)
    assert FACTORY.resolve_spec(ModelConfig(str(tmp_path)), "scorer").precision == expected
