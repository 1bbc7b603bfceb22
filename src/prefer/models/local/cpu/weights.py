"""Read tensors from safetensors files one at a time."""

from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor
from torch.nn import functional

from prefer.core.errors import ModelError
from prefer.models.local.checkpoint import DOWNLOAD_HINT, Checkpoint
from prefer.models.local.cpu.kernels import Layer

_CPU = torch.device("cpu")


class Weights:
    """Each tensor has its own memory map, which is released as soon as the tensor is converted."""

    def __init__(self, checkpoint: Checkpoint, filename: str = "", device: torch.device = _CPU) -> None:
        self._checkpoint, self.device = checkpoint, device
        self._paths: dict[str, Path] = {}
        for name in [filename] if filename else checkpoint.weight_files:
            path = checkpoint.directory / name
            try:
                with safe_open(path, "pt") as file:
                    self._paths |= dict.fromkeys(file.keys(), path)
            except (SafetensorError, OSError) as error:
                raise ModelError(f"Cannot read {path}: {error}. {DOWNLOAD_HINT}") from None

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._paths:
            raise ModelError(f"The weights of {self._checkpoint.name} lack {name}. Choose another model.")
        with safe_open(self._paths[name], "pt") as file:
            return file.get_tensor(name).to(self.device)

    def read_output_embedding(self, input_embedding: Tensor) -> Tensor:
        """Return the output layer's weight, which is ``input_embedding`` if the two are tied."""
        return self["lm_head.weight"] if "lm_head.weight" in self._paths else input_embedding

    def concatenate_tensors(self, pattern: str, *names: str) -> Tensor:
        """Fuse the layers ``pattern.format(name)``, which have the same input."""
        return torch.cat([self[pattern.format(name)] for name in names])

    def build_rms_norm(self, name: str) -> Layer:
        """Return the float32 RMS normalization layer ``name``."""
        weight, config = self[f"{name}.weight"].float(), self._checkpoint.config
        epsilon = config.get("rms_norm_eps", config.get("layer_norm_epsilon", 1e-6))
        return lambda rows: functional.rms_norm(rows, weight.shape, weight, epsilon)
