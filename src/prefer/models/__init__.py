"""Local and remote language models behind one cache and one budget."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from prefer.models.runtime import Models

__all__ = ["Models"]


def __getattr__(name: str) -> Any:
    """Import the runtime on first use, so that a command's ``--help`` can read the defaults without NumPy."""
    if name in __all__:
        return getattr(import_module("prefer.models.runtime"), name)
    raise AttributeError(f"module 'prefer.models' has no attribute {name!r}")
