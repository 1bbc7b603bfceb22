"""The record of a fit. It is saved with the classifier, so it holds no training text."""

from dataclasses import dataclass, field

from prefer.core.results import Interval, Usage


@dataclass(frozen=True)
class Round:
    """One step of a fit: a candidate prompt, or a batch of synthetic examples. Round 0 is the instruction.

    ``error`` is the prompt's weighted error under the paper's method, and otherwise the ensemble's
    out-of-fold error after the round. ``reflection`` holds the redacted reasons that led to the step.
    A batch of examples has ``example_counts``, one per class, and ``confusions``, the pairs of true and
    predicted class indices that it targets.
    """

    round_index: int
    instruction: str
    is_accepted: bool
    error: float | None = None
    weight: float = 0.0
    reflection: tuple[str, ...] = ()
    note: str = ""
    example_counts: tuple[int, ...] = ()
    confusions: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True)
class Suspect:
    """A training row whose label the out-of-fold prediction confidently contradicts."""

    row_index: int
    predicted_class_index: int
    confidence: float


@dataclass(frozen=True)
class FitRecord:
    """What a fit did and measured.

    Attributes
    ----------
    method : str
    label_counts, failures : tuple
        For each class, the number of training rows, and of failed ones by status.
    rounds : tuple of Round
    stop_reason, termination_status : str
        Why the fit ended, as a sentence and as "done", "budget" or "writer".
    macro_f1, accuracy, micro_f1 : Interval or None
        Out-of-fold estimates, the last for a multi-label task. They do not cover a class with no training
        row.
    baseline_macro_f1, baseline_accuracy : float or None
        The scores of always predicting the majority class.
    suspects : tuple of Suspect
    fingerprints : tuple of str
        Hashes of the training rows.
    settings : dict
        The parameters of the fit that the stages do not record, for a refit.
    """

    method: str
    label_counts: tuple[int, ...]
    rounds: tuple[Round, ...] = ()
    stop_reason: str = ""
    termination_status: str = "done"
    macro_f1: Interval | None = None
    accuracy: Interval | None = None
    failures: tuple[dict[str, int], ...] = ()
    shortened: int = 0
    suspects: tuple[Suspect, ...] = ()
    fingerprints: tuple[str, ...] = ()
    writer: str = ""
    seed: int = 0
    usage: Usage = field(default_factory=Usage)
    calls_per_row: float | None = None
    notes: tuple[str, ...] = ()
    baseline_macro_f1: float | None = None
    baseline_accuracy: float | None = None
    micro_f1: Interval | None = None
    unfamiliar_rate: float | None = None
    label_column: str = ""
    settings: dict[str, str | bool | int | float | None] = field(default_factory=dict)
