"""Errors that a user can act on. Each message names the cause and the remedy."""

from importlib.util import find_spec
from typing import SupportsIndex


class PreferError(Exception):
    """The base of the errors that the command line prints without a traceback."""


class InputError(PreferError, ValueError):
    """A file, option or value is invalid."""


class ModelError(PreferError):
    """A model failed in a way that would affect every row, such as an invalid key."""


class PreferWarning(UserWarning):
    """An operation finished with a result that needs attention, such as rows with no label."""


def require_extra(extra: str, feature: str, *modules: str) -> None:
    """Raise `InputError` if any of ``modules`` is not installed, without importing them."""
    if any(find_spec(module) is None for module in modules):
        raise InputError(
            f"{feature} needs the '{extra}' extra. In your clone of the repository, "
            f'run: pip install ".[{extra}]"'
        )


def validate_integer(name: str, value: object, minimum: int, maximum: int | None = None) -> None:
    """Raise `InputError` unless the parameter ``name`` is an integer from ``minimum`` to ``maximum``."""
    number = value.__index__() if isinstance(value, SupportsIndex) else None
    if number is None or number < minimum or (maximum is not None and number > maximum):
        expected = f"of at least {minimum}" if maximum is None else f"from {minimum} to {maximum}"
        raise InputError(f"{name} must be an integer {expected}, got {value!r}.")
