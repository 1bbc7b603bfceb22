"""Few-shot text classifiers on any language model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from prefer.core.errors import InputError, ModelError, PreferError, PreferWarning

if TYPE_CHECKING:
    from prefer.estimator import PreferClassifier, score_macro_f1

__all__ = ["InputError", "ModelError", "PreferClassifier", "PreferError", "PreferWarning", "score_macro_f1"]


def __getattr__(name: str) -> Any:
    """Import the estimator on first use, because importing scikit-learn takes a second."""
    if name in __all__:
        return getattr(import_module("prefer.estimator"), name)
    raise AttributeError(f"module 'prefer' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
