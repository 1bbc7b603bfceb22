"""Linear layers at each precision, on the fastest routine that this CPU supports."""

import math
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

# Maps a matrix of rows to float32 or bfloat16 rows. A row's output does not depend on the other rows.
type Layer = Callable[[Tensor], Tensor]
type Activation = Literal["gelu", "swish"]

_TYPICAL_ROW_COUNT = 256  # oneDNN chooses the weight layout for this batch size
_MAX_EMULATED_BFLOAT16_ROWS = 16  # up to here, converting the weight takes longer than the product
_QUANTIZATION_CHUNK_ROWS = 128  # weight rows that stay in the CPU cache while they are quantized
_ROTATION_BLOCK_SIZE = 64
_INPUT_ZERO_POINT = 128  # oneDNN is fast only on unsigned inputs
_MKLDNN_OPERATORS = ("_linear_pointwise", "_reorder_linear_weight")
_ONEDNN_OPERATORS = ("qlinear_prepack", "qlinear_pointwise")


def has_onednn() -> bool:
    """Return whether this CPU has AVX2 and this torch build has the private oneDNN operators."""
    return (
        torch.backends.mkldnn.is_available()
        and _has_cpu_feature("avx2")
        and all(hasattr(torch.ops.mkldnn, name) for name in _MKLDNN_OPERATORS)
        and all(hasattr(torch.ops.onednn, name) for name in _ONEDNN_OPERATORS)
    )


def has_bfloat16() -> bool:
    """Return whether oneDNN multiplies bfloat16 matrices natively on this CPU."""
    return has_onednn() and _has_cpu_feature("avx512_bf16")


def has_vnni() -> bool:
    """Return whether this CPU accumulates int8 products in 32 bits."""
    return _has_cpu_feature("vnni")


def has_fbgemm() -> bool:
    """Return whether torch still has FBGEMM and the deprecated quantized tensors that it packs."""
    return (
        torch.backends.quantized.engine in ("x86", "fbgemm")
        and hasattr(torch, "_make_per_channel_quantized_tensor")
        and hasattr(torch.ops.quantized, "linear_with_input_q_dq_qweight_dq_output_fp32")
    )


def _has_cpu_feature(name: str) -> bool:
    return bool(getattr(torch.cpu, f"_is_{name}_supported", lambda: False)())


class Kernel:
    """Plain torch products in ``dtype``, on the device that holds the weights."""

    def __init__(self, dtype: torch.dtype = torch.float32) -> None:
        self._dtype = dtype

    def build_linear(self, weight: Tensor) -> Layer:
        """Return a layer that computes ``rows @ weight.T``."""
        weight = weight.to(self._dtype)
        return lambda rows: functional.linear(rows.to(self._dtype), weight)

    def build_gated_linear(self, gate_weight: Tensor, value_weight: Tensor, activation: Activation) -> Layer:
        """Return a layer that computes ``activation(rows @ gate_weight.T) * (rows @ value_weight.T)``."""
        gate, value = self.build_linear(gate_weight), self.build_linear(value_weight)
        activate = partial(functional.gelu, approximate="tanh") if activation == "gelu" else functional.silu
        return lambda rows: activate(gate(rows)).mul_(value(rows))


class UpcastingKernel(Kernel):
    """Float32 products of weights that stay in their stored dtype, so loading takes no time or memory."""

    def build_linear(self, weight: Tensor) -> Layer:
        return lambda rows: functional.linear(rows.float(), weight.float())


class _EmulatedBfloat16Kernel(Kernel):
    """Half the memory of float32, on a CPU without bfloat16 instructions."""

    def build_linear(self, weight: Tensor) -> Layer:
        weight = weight.bfloat16()

        def apply_layer(rows: Tensor) -> Tensor:
            dtype = torch.bfloat16 if len(rows) <= _MAX_EMULATED_BFLOAT16_ROWS else torch.float32
            return functional.linear(rows.bfloat16().to(dtype), weight.to(dtype)).bfloat16().float()

        return apply_layer


class _OneDnnKernel(Kernel):
    """oneDNN products with a fused activation. ``packs_weights`` trades loading time for speed."""

    def __init__(self, dtype: torch.dtype, packs_weights: bool = True) -> None:
        self._dtype, self._packs_weights = dtype, packs_weights

    def build_linear(self, weight: Tensor) -> Layer:
        weight, operator = self._prepare_weight(weight), torch.ops.mkldnn._linear_pointwise
        return lambda rows: operator(rows.to(self._dtype), weight, None, "none", [], "")

    def build_gated_linear(self, gate_weight: Tensor, value_weight: Tensor, activation: Activation) -> Layer:
        gate_weight, value_weight = self._prepare_weight(gate_weight), self._prepare_weight(value_weight)
        operator, algorithm = torch.ops.mkldnn._linear_pointwise, "tanh" if activation == "gelu" else ""

        def apply_layer(rows: Tensor) -> Tensor:
            rows = rows.to(self._dtype)
            gates = operator(rows, gate_weight, None, activation, [], algorithm)
            return operator.binary(rows, gates, value_weight, None, "mul")

        return apply_layer

    def _prepare_weight(self, weight: Tensor) -> Tensor:
        weight = weight.to(self._dtype).contiguous()
        pack_weight = torch.ops.mkldnn._reorder_linear_weight
        return pack_weight(weight, _TYPICAL_ROW_COUNT) if self._packs_weights else weight


class _Int8Kernel(Kernel):
    """Int8 products, with one scale for each token and one for each output channel.

    Outlier activations would consume the whole int8 range. Inputs and weights are therefore multiplied by
    the same Hadamard rotation, which spreads outliers over a block and leaves the product unchanged.
    """

    def __init__(self, is_decoder: bool) -> None:
        # Without VNNI, oneDNN repacks the weight at every call, which dominates a decoder's small batches.
        # FBGEMM gives the same values and packs once, but takes longer to load.
        use_fbgemm = is_decoder and not has_vnni() and has_fbgemm()
        self._pack_weight = _pack_for_fbgemm if use_fbgemm else _pack_for_onednn

    def build_linear(self, weight: Tensor) -> Layer:
        multiply = self._build_product(weight)
        return lambda rows: multiply(*_quantize_inputs(rows))

    def build_gated_linear(self, gate_weight: Tensor, value_weight: Tensor, activation: Activation) -> Layer:
        gate, value = self._build_product(gate_weight), self._build_product(value_weight)
        # Exact GELU is within 0.0005 of its tanh approximation, and torch computes it in one fast pass.
        activate = functional.gelu if activation == "gelu" else functional.silu

        def apply_layer(rows: Tensor) -> Tensor:
            inputs = _quantize_inputs(rows)
            return activate(gate(*inputs)).mul_(value(*inputs))

        return apply_layer

    def _build_product(self, weight: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
        max_level = 127 if has_vnni() else 63  # without VNNI, pairs of products are summed in 16 bits
        chunks = [_quantize_rows(chunk, max_level) for chunk in weight.split(_QUANTIZATION_CHUNK_ROWS)]
        levels, scales = map(torch.cat, zip(*chunks, strict=True))
        block_size = math.gcd(weight.shape[1], _ROTATION_BLOCK_SIZE)  # the two rotations scale by this
        multiply = self._pack_weight(levels, scales.flatten() / block_size)
        return lambda inputs, input_scales: multiply(inputs).mul_(input_scales)


def select_kernel(precision: str, is_decoder: bool = False, device_type: str = "cpu") -> Kernel:
    """Return the kernel for ``precision``, or the nearest that the device has, so any classifier runs."""
    if device_type != "cpu":
        return Kernel(torch.bfloat16 if precision == "bfloat16" else torch.float32)
    if precision == "float32":
        return _OneDnnKernel(torch.float32) if has_onednn() else Kernel()
    if precision == "int8" and has_onednn():
        return _Int8Kernel(is_decoder)
    return _OneDnnKernel(torch.bfloat16) if has_bfloat16() else _EmulatedBfloat16Kernel()


def select_unpacked_kernel() -> Kernel:
    """Return a float32 kernel for layers that process too few rows to amortize weight packing."""
    return _OneDnnKernel(torch.float32, packs_weights=False) if has_onednn() else Kernel()


def _pack_for_onednn(levels: Tensor, scales: Tensor) -> Layer:
    packed = torch.ops.onednn.qlinear_prepack(levels, [_TYPICAL_ROW_COUNT, levels.shape[1]])
    zero_points = torch.zeros(len(scales), dtype=torch.long)
    output_arguments = (1.0, 0, torch.float32, "none", (), "")  # unit scale, no zero point, no activation
    return lambda inputs: torch.ops.onednn.qlinear_pointwise(
        inputs, 1.0, _INPUT_ZERO_POINT, packed, scales, zero_points, None, *output_arguments
    )


def _pack_for_fbgemm(levels: Tensor, scales: Tensor) -> Layer:
    zero_points = torch.zeros(len(scales), dtype=torch.long)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # see has_fbgemm
        weight = torch._make_per_channel_quantized_tensor(levels, scales.double(), zero_points, 0)
    packed = torch.ops.quantized.linear_prepack(weight, None)
    return lambda inputs: torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32(
        inputs.float().sub_(_INPUT_ZERO_POINT), 1.0, _INPUT_ZERO_POINT, packed
    )


def _quantize_inputs(rows: Tensor) -> tuple[Tensor, Tensor]:
    levels, scales = _quantize_rows(rows, 127)
    return levels.view(torch.uint8).add_(_INPUT_ZERO_POINT), scales


def _quantize_rows(rows: Tensor, max_level: int) -> tuple[Tensor, Tensor]:
    """Return the rotated rows as integers of magnitude at most ``max_level``, and each row's scale."""
    block_size = math.gcd(rows.shape[1], _ROTATION_BLOCK_SIZE)
    rows = _build_hadamard_rotation(block_size)(rows.reshape(-1, block_size)).float().view(rows.shape)
    magnitudes = torch.maximum(rows.amax(dim=1, keepdim=True), rows.amin(dim=1, keepdim=True).neg_())
    scales = magnitudes.clamp_(min=1e-20).div_(max_level)
    return rows.mul_(scales.reciprocal()).round_().to(torch.int8), scales


@cache
def _build_hadamard_rotation(size: int) -> Layer:
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return _OneDnnKernel(torch.bfloat16 if has_bfloat16() else torch.float32).build_linear(matrix)
