"""The Jinja environment, and the variables that the report and the notebook card share."""

from dataclasses import dataclass
from datetime import date
from typing import Any

from prefer.classifier.ensemble import Classifier
from prefer.classifier.record import Round
from prefer.core.formatting import format_count, format_counts, quote_values
from prefer.core.results import Interval
from prefer.core.task import Prompt
from prefer.evaluation import metrics
from prefer.evaluation.scores import Baseline
from prefer.report.example_rounds import format_label

_STAGE_NAMES = {"embedding": "Embedding", "ngrams": "N-grams", "names": "Class names"}


@dataclass(frozen=True)
class StageView:
    """A stage's display name, with its prompt and the round that wrote it, where it has them."""

    name: str
    prompt: Prompt | None = None
    round: Round | None = None

    @property
    def instruction(self) -> str:
        """The round's instruction, which also marks a backward prompt, or else the prompt's."""
        return source.instruction if (source := self.round or self.prompt) else ""


def build_stage_views(classifier: Classifier) -> list[StageView]:
    """Pair each stage that has a prompt with its round."""
    rounds, views = iter(classifier.accepted_rounds), []
    for extractor in (stage.extractor for stage in classifier.stages):
        if extractor.prompt is None:
            views.append(StageView(_STAGE_NAMES.get(extractor.kind, extractor.display_name)))
        elif round_ := next(rounds, None):
            views.append(StageView(f"Round {round_.round_index}", extractor.prompt, round_))
        else:
            views.append(StageView("Prompt", extractor.prompt))
    return views


def get_fit_baseline(classifier: Classifier) -> Baseline | None:
    """Return the baseline of the fit's estimate, computed from the label counts if the file has none."""
    record = classifier.record
    if record.accuracy is None or not any(record.label_counts) or classifier.task.is_multi_label:
        return None
    class_index, accuracy, macro_f1 = metrics.compute_majority_baseline(record.label_counts)
    if record.baseline_accuracy is not None and record.baseline_macro_f1 is not None:
        accuracy, macro_f1 = record.baseline_accuracy, record.baseline_macro_f1
    return Baseline(classifier.task.labels[class_index], accuracy, macro_f1)


def get_fit_estimates(classifier: Classifier) -> dict[str, Interval]:
    """Return the fit's out-of-fold scores by key. A fit with no labelled row has none."""
    keys = metrics.get_score_names(classifier.task.is_multi_label)
    return {key: interval for key in keys if (interval := getattr(classifier.record, key))}


def format_training_rows(classifier: Classifier) -> str:
    """Format the number of labelled rows. Label counts would repeat multi-label rows, so hashes are used."""
    record = classifier.record
    row_count = len(record.fingerprints) if classifier.task.is_multi_label else sum(record.label_counts)
    return format_count(row_count, "labelled row")


def format_score(score: float, key: str) -> str:
    """Format accuracy as a percentage and F1 as a decimal."""
    return f"{score:.0%}" if key == "accuracy" else f"{score:.2f}"


def render_html(name: str, **variables: Any) -> str:
    """Render one of the templates, with escaping."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    loader = PackageLoader("prefer.report")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "percent": lambda fraction: "–" if fraction is None else f"{fraction:.0%}",
        "decimal": lambda number: "–" if number is None else f"{number:.2f}",
        "integer": "{:,}".format,
        "score": format_score,
        "label": format_label,
        "counts": format_counts,
        "quoted": quote_values,
    }
    html = environment.get_template(name).render(date=date.today().isoformat(), **variables)
    return html.encode(errors="backslashreplace").decode()  # UTF-8 cannot encode a lone surrogate


def render_template(name: str, classifier: Classifier, **variables: Any) -> str:
    """Render a template with the variables that describe ``classifier``."""
    task, record, estimates = classifier.task, classifier.record, get_fit_estimates(classifier)
    model_names = dict.fromkeys(spec.name for spec in classifier.model_specs)
    label_counts = zip(task.labels, record.label_counts, strict=True)
    return render_html(
        name,
        task=task,
        record=record,
        model_names=" and ".join(model_names) or "no language model",
        stages=build_stage_views(classifier),
        training_rows=format_training_rows(classifier),
        score_names=metrics.get_score_names(task.is_multi_label),
        estimates=estimates,
        fit_baseline=get_fit_baseline(classifier),
        uncovered_classes=[label for label, count in label_counts if estimates and not count],
        **variables,
    )
