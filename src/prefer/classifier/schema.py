"""The keys of the saved format, mapped explicitly to attributes so that a rename cannot change a file."""

import base64
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from prefer.classifier.chunking import Chunking
from prefer.classifier.ensemble import Classifier, Stage
from prefer.classifier.features import HashedNgrams, PromptScores, PromptVote, TextEmbedding
from prefer.classifier.name_overlap import NameOverlap
from prefer.classifier.novelty import NoveltyDetector
from prefer.classifier.record import FitRecord, Round, Suspect
from prefer.core.results import Interval, Usage
from prefer.core.task import Prompt, Task
from prefer.models.types import ModelSpec

_DTYPES = {"float32": "<f4", "float64": "<f8"}


@dataclass(frozen=True)
class _Key:
    """The attribute that a key is stored from, and the type of the object or objects that it holds.

    A key that ``is_optional`` was added after format 1, and is omitted when its value is empty.
    """

    attribute: str
    nested_type: type | Callable[[Any], type] | None = None
    is_optional: bool = False


def _get_extractor_type(data: Any) -> type:
    extractor_types = (PromptScores, PromptVote, TextEmbedding, HashedNgrams, NameOverlap)
    return {entry.kind: entry for entry in extractor_types}[data["kind"]]


def _map_optional_keys(*names: str) -> dict[str, _Key]:
    return {name: _Key(name, is_optional=True) for name in names}


def _map_keys(*unchanged_keys: str, **other_keys: str | _Key) -> dict[str, _Key]:
    keys = dict(zip(unchanged_keys, unchanged_keys, strict=True)) | other_keys
    return {key: _Key(target) if isinstance(target, str) else target for key, target in keys.items()}


_MODEL, _PROMPT = _Key("model_spec", ModelSpec), _Key("prompt", Prompt)
_CHUNKING = _Key("chunking", Chunking, is_optional=True)
_SCHEMA: dict[type, dict[str, _Key]] = {
    Classifier: _map_keys(
        task=_Key("task", Task),
        stages=_Key("stages", Stage),
        record=_Key("record", FitRecord),
        decision_bias=_Key("decision_bias", np.ndarray, is_optional=True),
    ),
    Task: _map_keys(
        "instruction",
        "fields",
        "labels",
        "descriptions",
        **_map_optional_keys("is_ordinal", "is_multi_label"),
    ),
    Stage: _map_keys(
        source=_Key("extractor", _get_extractor_type),
        weights=_Key("weights", np.ndarray),
        bias=_Key("bias", np.ndarray),
        carry="previous_logit_weight",
        stop="exit_margin",
        novelty=_Key("novelty_detector", NoveltyDetector, is_optional=True),
        **_map_optional_keys("languages"),
    ),
    NoveltyDetector: _map_keys("min_similarity", centroids=_Key("centroids", np.ndarray)),
    Chunking: _map_keys(
        "max_tokens", "query", selector=_Key("selector", ModelSpec), **_map_optional_keys("splits_passages")
    ),
    PromptScores: _map_keys(
        "kind",
        model=_MODEL,
        prompt=_PROMPT,
        readout=_Key("hidden_state_projection", np.ndarray),
        chunking=_CHUNKING,
    ),
    PromptVote: _map_keys(
        "kind",
        model=_MODEL,
        prompt=_PROMPT,
        backward=_Key("backward_prompt", Prompt),
        gate="confidence_threshold",
        samples="sample_count",
    ),
    TextEmbedding: _map_keys(
        "kind", model=_MODEL, width="dimension", chunking=_CHUNKING, **_map_optional_keys("instruction")
    ),
    HashedNgrams: _map_keys(
        "kind", buckets="bucket_count", known=_Key("active_buckets", np.ndarray), alone="is_standalone"
    ),
    NameOverlap: _map_keys("kind", "names"),
    ModelSpec: _map_keys(
        "name", "revision", "precision", "scoring", "max_input_tokens", "answer_format", address="base_url"
    ),
    Prompt: _map_keys("instruction", "answers", "template", "backward", guide="context"),
    FitRecord: _map_keys(
        *("method", "label_counts", "stop_reason", "failures", "shortened", "fingerprints", "writer"),
        *("seed", "calls_per_row", "notes"),
        rounds=_Key("rounds", Round),
        ending="termination_status",
        macro_f1=_Key("macro_f1", Interval),
        accuracy=_Key("accuracy", Interval),
        suspects=_Key("suspects", Suspect),
        usage=_Key("usage", Usage),
        micro_f1=_Key("micro_f1", Interval, is_optional=True),
        **_map_optional_keys(
            "unfamiliar_rate", "baseline_macro_f1", "baseline_accuracy", "label_column", "settings"
        ),
    ),
    Round: _map_keys(
        "instruction",
        "error",
        "weight",
        "reflection",
        "note",
        number="round_index",
        kept="is_accepted",
        **_map_optional_keys("example_counts", "confusions"),
    ),
    Suspect: _map_keys("confidence", row="row_index", likely="predicted_class_index"),
    Interval: _map_keys("value", "low", "high"),
    Usage: _map_keys("calls", "input_tokens", "output_tokens", "cost", "cache_hits"),
}


def encode_value(value: Any) -> Any:
    """Convert a classifier or any part of one to JSON data, under the keys of the saved format."""
    if isinstance(value, np.ndarray):
        content = value.astype(_DTYPES[value.dtype.name]).tobytes()
        return {"dtype": value.dtype.name, "shape": value.shape, "base64": base64.b64encode(content).decode()}
    if keys := _SCHEMA.get(type(value)):
        data_by_key = {name: encode_value(getattr(value, key.attribute)) for name, key in keys.items()}
        return {name: data for name, data in data_by_key.items() if data or not keys[name].is_optional}
    if isinstance(value, tuple | list):
        return [encode_value(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def decode_classifier(data: Any) -> Classifier:
    """Invert `encode_value`. Raise `ValueError`, `KeyError` or `TypeError` for a wrong key or value."""
    classifier: Classifier = _decode_value(data, Classifier)
    classifier.validate_structure()
    return classifier


def _decode_value(data: Any, nested_type: type | Callable[[Any], type] | None) -> Any:
    if nested_type is None or data is None:
        return data
    if isinstance(data, list):
        return [_decode_value(item, nested_type) for item in data]
    if nested_type is np.ndarray:
        return _decode_array(data)
    target_type = nested_type if isinstance(nested_type, type) else nested_type(data)
    keys = _SCHEMA[target_type]
    if unknown_keys := set(data) - set(keys):
        raise ValueError(f"{target_type.__name__} has the unknown key {min(unknown_keys)!r}")
    return _validate_fields(
        target_type,
        {keys[name].attribute: _decode_value(data[name], keys[name].nested_type) for name in data},
    )


def _decode_array(data: Any) -> np.ndarray:
    array = np.frombuffer(base64.b64decode(data["base64"]), _DTYPES[data["dtype"]]).reshape(data["shape"])
    if not np.isfinite(array).all():
        raise ValueError("an array holds a value that is not finite")
    return array


def _validate_fields(target_type: type, fields: dict[str, Any]) -> Any:
    from pydantic import ValidationError

    try:
        return _get_type_adapter(target_type).validate_python([fields])[0]
    except ValidationError as error:
        detail = error.errors()[0]
        path = ".".join([target_type.__name__, *map(str, detail["loc"][1:2])])
        raise ValueError(f"{path}: {detail['msg']}") from None


@cache
def _get_type_adapter(target_type: Any) -> Any:
    """The type is wrapped in a list because pydantic accepts no ``config`` for a bare dataclass."""
    from pydantic import ConfigDict, TypeAdapter

    config = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)
    return TypeAdapter(list[target_type], config=config)
