"""The ``--json`` objects of results. Each type lists its keys, so that renaming an attribute changes none."""

from typing import Any, ClassVar

from prefer.classifier.schema import encode_value

_ATTRIBUTES_BY_KEY = {
    "rows": "row_count",
    "reached": "reached_fraction",
    "other_failed": "other_failed_count",
    **{f"{score}_difference": score for score in ("micro_f1", "macro_f1", "accuracy")},
}


class JsonResult:
    """The base of a result whose JSON object holds the attributes that ``json_keys`` names."""

    json_keys: ClassVar[tuple[str, ...]]

    def to_json(self) -> dict[str, Any]:
        """Return the object that ``--json`` prints for this result."""
        return {key: encode_result(getattr(self, _ATTRIBUTES_BY_KEY.get(key, key))) for key in self.json_keys}


def encode_result(value: Any) -> Any:
    """Convert a result, an interval, a scalar or a tuple of those to JSON data."""
    if isinstance(value, tuple):
        return [encode_result(item) for item in value]
    return value.to_json() if isinstance(value, JsonResult) else encode_value(value)
