"""The parameters of a fit, with their defaults and validation."""

from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Literal, Self, get_args, get_type_hints

from prefer.classifier.ensemble import Classifier
from prefer.core.errors import InputError, validate_integer
from prefer.models.config import AUTO_MODEL, DEFAULT_EMBEDDER, DEFAULT_WRITER, ModelConfig, is_remote_model

_INTEGER_RANGES = {
    "round_count": ("n_rounds (--rounds)", 0, 100),
    "demonstration_count": ("n_demonstrations (--demonstrations)", 0, None),
    "sample_count": ("n_samples (--samples)", 1, 100),
    "reason_count": ("n_reasons (--reasons)", 1, 20),
    "seed": ("random_state (--seed)", 0, 2**32 - 1),
}
# The keys of ``record.settings`` in a saved file, and the attribute behind each.
_SETTING_ATTRIBUTES = {
    "writer": "writer",
    "embedder": "embedder",
    "rounds": "round_count",
    "demonstrations": "demonstration_count",
    "feedback": "feedback",
    "bagging": "bagging",
    "gate": "confidence_threshold",
    "samples": "sample_count",
    "reasons": "reason_count",
}


@dataclass(frozen=True)
class FitConfig:
    """The parameters of a fit. See `prefer.PreferClassifier` for their meaning.

    Raises
    ------
    InputError
        If a value is out of range, or two values conflict.
    """

    model: ModelConfig = field(default_factory=lambda: ModelConfig(AUTO_MODEL))
    writer: str | None = None
    embedder: str = "auto"
    method: Literal["calibrated", "paper"] = "calibrated"
    round_count: int = 3
    seed: int = 0
    demonstration_count: int = 0
    feedback: bool = True
    bagging: Literal["bilateral", "none", "voting"] = "bilateral"
    confidence_threshold: float = 0.8
    sample_count: int = 3
    reason_count: int = 2
    multilingual: bool = False
    skipped_round_count: int = 0  # set by `resolve_models`, so that a refit with another writer has rounds

    def __post_init__(self) -> None:
        _validate_choices(self, "method", "bagging")
        _validate_choices(self.model, "scoring", "precision")
        for attribute, (name, minimum, maximum) in _INTEGER_RANGES.items():
            validate_integer(name, getattr(self, attribute), minimum, maximum)
        gate: object = self.confidence_threshold
        if not isinstance(gate, Real) or not 0 <= float(gate) <= 1:
            raise InputError(f"gate must be a confidence from 0 to 1, got {gate!r}.")
        if self.bagging == "voting" and self.method != "paper":
            raise InputError(
                f"bagging='voting' is an ablation of the paper's method, got method={self.method!r}. "
                "Set the method to paper."
            )

    @classmethod
    def from_classifier(cls, classifier: Classifier) -> Self:
        """Return the parameters that ``classifier`` was fitted with, as far as its file records them."""
        record = classifier.record
        parameters: dict[str, Any] = {"seed": record.seed} | (
            {"method": "paper"} if record.method == "paper" else {}
        )
        specs = [extractor.model_spec for extractor in classifier.prompt_extractors] or classifier.model_specs
        if spec := next(filter(None, specs), None):
            parameters["model"] = ModelConfig(spec.name, spec.scoring, "auto", spec.max_input_tokens)
        if not record.settings:  # format 1 records only the writer, and only if the fit had rounds
            parameters |= {"writer": record.writer} if record.writer else {"round_count": 0}
        else:
            parameters |= {name: record.settings[key] for key, name in _SETTING_ATTRIBUTES.items()}
            model_settings: list[Any] = [
                record.settings[key] for key in ("model", "scoring", "precision", "max_input_tokens")
            ]
            parameters["model"] = ModelConfig(*model_settings)
            parameters["multilingual"] = record.settings.get("multilingual", False)
        return cls(**parameters)

    def to_settings(self) -> dict[str, Any]:
        """Return the parameters as ``FitRecord.settings``, for `from_classifier`."""
        model = self.model
        return {key: getattr(self, name) for key, name in _SETTING_ATTRIBUTES.items()} | {
            "rounds": self.round_count or self.skipped_round_count,
            "multilingual": self.multilingual,
            "model": model.name,
            "scoring": model.scoring,
            "precision": model.precision,
            "max_input_tokens": model.max_input_tokens,
        }

    @property
    def writer_name(self) -> str:
        """The writer. A remote scorer is its own by default."""
        return self.writer or (self.model.name if is_remote_model(self.model.name) else DEFAULT_WRITER)

    @property
    def has_separate_writer_server(self) -> bool:
        """Whether the writer is remote, and from another provider than the scorer."""
        writer = self.writer_name
        return is_remote_model(writer) and writer.partition(":")[0] != self.model.name.partition(":")[0]

    @property
    def embedder_name(self) -> str | None:
        """The embedder, or None. By default only a local scorer has one."""
        if self.method == "paper" or self.embedder == "none":
            return None
        if self.embedder == "auto":
            return None if is_remote_model(self.model.name) else DEFAULT_EMBEDDER
        return self.embedder


def _validate_choices(config: object, *names: str) -> None:
    annotations = get_type_hints(type(config))
    for name in names:
        if (value := getattr(config, name)) not in (choices := get_args(annotations[name])):
            raise InputError(f"{name} must be one of {', '.join(choices)}, got {value!r}.")
