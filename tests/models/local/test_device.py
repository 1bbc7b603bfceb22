import pytest
import torch

from prefer.core.errors import InputError
from prefer.models.local.device import resolve_device


@pytest.mark.parametrize(
    ("accelerator", "name", "expected"),
    [(None, "auto", "cpu"), ("mps", "auto", "mps"), ("mps", "cpu", "cpu"), ("cuda", "cuda", "cuda")],
)
def test_resolve_device_selects_device(monkeypatch, accelerator, name, expected):
    monkeypatch.setattr(
        torch.accelerator, "current_accelerator", lambda **_: accelerator and torch.device(accelerator)
    )
    assert resolve_device(name) == torch.device(expected)


def test_resolve_device_rejects_unavailable_device(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: None)
    with pytest.raises(InputError, match=r"device='cuda' is not available.*--device auto"):
        resolve_device("cuda")
