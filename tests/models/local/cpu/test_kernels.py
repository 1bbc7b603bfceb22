import pytest
import torch
from torch.nn import functional

from prefer.models.local.cpu import kernels

CPU_FEATURES = {
    "native": {},
    "no bfloat16 or VNNI": {"has_bfloat16": False, "has_vnni": False},
    "no oneDNN": {"has_onednn": False},
}
TOLERANCES = {"float32": 1e-5, "bfloat16": 0.01, "int8": 0.04}


@pytest.fixture(params=CPU_FEATURES)
def cpu_features(request, monkeypatch):
    for name, value in CPU_FEATURES[request.param].items():
        monkeypatch.setattr(kernels, name, lambda value=value: value)
    torch.manual_seed(0)


def compute_relative_error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("row_count", [1, 40])
def test_select_kernel_runs_every_precision_on_every_cpu(cpu_features, precision, row_count):
    rows, gate, value = torch.randn(row_count, 192), torch.randn(200, 192) / 8, torch.randn(200, 192)
    kernel = kernels.select_kernel(precision)
    assert compute_relative_error(kernel.build_linear(value)(rows), rows @ value.T) < TOLERANCES[precision]
    gates = {
        "gelu": functional.gelu(rows @ gate.T, approximate="tanh"),
        "swish": functional.silu(rows @ gate.T),
    }
    for activation, expected_gates in gates.items():
        actual = kernel.build_gated_linear(gate, value, activation)(rows)
        assert compute_relative_error(actual, expected_gates * (rows @ value.T)) < TOLERANCES[precision]


def test_int8_linear_gives_the_same_values_for_a_decoder(cpu_features):
    rows, weight = torch.randn(3, 192), torch.randn(200, 192)
    expected, actual = (
        kernels.select_kernel("int8", flag).build_linear(weight)(rows) for flag in (False, True)
    )
    assert torch.allclose(actual, expected, rtol=1e-5)


def test_int8_linear_preserves_small_values_beside_outlier(cpu_features):
    rows, weight = torch.randn(20, 256), torch.randn(64, 256)
    rows[:, 7], weight[:, 7] = 150, 0
    assert (
        compute_relative_error(kernels.select_kernel("int8").build_linear(weight)(rows), rows @ weight.T)
        < 0.2
    )


def test_int8_linear_accepts_zero_row_and_does_not_modify_input(cpu_features):
    rows = torch.cat([torch.zeros(1, 64), torch.randn(3, 64)])
    original = rows.clone()
    assert not kernels.select_kernel("int8").build_linear(torch.randn(8, 64))(rows)[0].any()
    assert torch.equal(rows, original)


def test_has_onednn_is_false_without_private_operator(monkeypatch):
    monkeypatch.setattr(kernels, "_ONEDNN_OPERATORS", ["removed_operator"])
    assert not kernels.has_onednn()
