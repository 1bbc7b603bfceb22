"""Select the torch device that runs local models, and the settings that depend on it."""

from collections import defaultdict
from collections.abc import Generator
from contextlib import contextmanager

import torch

from prefer.core.errors import InputError
from prefer.models.local.cpu import kernels

# A discrete GPU needs large batches to be saturated. Other devices use the system's memory, which
# swaps instead of raising an error that would halve the batch.
BATCH_TOKEN_LIMITS = defaultdict(lambda: 4096, cuda=32768, mps=8192)


def resolve_device(name: str) -> torch.device:
    """Return the device ``name``. For ``"auto"``, return the available accelerator, or else the CPU."""
    if name == "cpu":
        return torch.device("cpu")
    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    if name not in ("auto", device.type):
        raise InputError(
            f"device={name!r} is not available to torch {torch.__version__} on this machine. "
            "Pass --device auto, or install a torch build and a driver that support it."
        )
    return device


def has_fast_bfloat16(device: torch.device) -> bool:
    """Return whether ``device`` multiplies bfloat16 matrices natively."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type == "mps":
        return torch.backends.mps.is_macos_or_newer(14, 0)
    return device.type == "cpu" and kernels.has_bfloat16()


@contextmanager
def translate_memory_errors() -> Generator[None]:
    """Raise ``MemoryError`` for a failed allocation. Only CUDA has a dedicated exception class."""
    try:
        yield
    except RuntimeError as error:
        messages = ("out of memory", "can't allocate memory", "Invalid buffer size")
        if isinstance(error, torch.OutOfMemoryError) or any(message in str(error) for message in messages):
            raise MemoryError from None
        raise
