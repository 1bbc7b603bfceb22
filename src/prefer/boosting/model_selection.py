"""Choose the default models by the language of the rows, and record which languages a classifier reads."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from prefer.boosting.config import FitConfig
from prefer.boosting.strategy import choose_embedder
from prefer.boosting.training_set import TrainingSet
from prefer.classifier.ensemble import Stage
from prefer.core.errors import InputError
from prefer.core.language import ENGLISH, detect_unexpected_language
from prefer.core.task import Row, is_empty
from prefer.models import Models
from prefer.models.config import AUTO_MODEL, DEFAULT_MODEL, MULTILINGUAL_MODEL, is_remote_model

_MAX_NON_ENGLISH_FRACTION = 0.1  # a few stray rows do not outweigh the English model's better accuracy
_MAX_SAMPLE_SIZE = 500
# Model cards are no guide: flan-t5's lists 60 languages. Any other model is assumed to read every language.
_ENGLISH_ONLY_MODEL = re.compile(
    r"(?:flan-)?t5-(?:small|base|large|xl|xxl)|SmolLM2?-[\d.]+[MB](?:-Instruct)?"
    r"|(?:all|paraphrase)-(?:MiniLM-L\d+|mpnet-base|distilroberta)-v\d"
    r"|bge-(?:small|base|large)-en(?:-v1\.5)?|(?:e5|gte)-(?:small|base|large)(?:-v2)?",
    re.IGNORECASE,
)


def resolve_models(training_set: TrainingSet, config: FitConfig, models: Models) -> FitConfig:
    """Return ``config`` with defaults that suit the rows' language, and print a note on each change.

    A model that ``config`` names is kept.

    Raises
    ------
    InputError
        If the rows need the multilingual model and the method is the paper's, or if ``config`` is
        ``multilingual`` and names an English-only scorer or embedder.
    """
    is_auto, print_note = config.model.name == AUTO_MODEL, models.progress.print_note
    writer = config.writer_name if config.round_count else None
    if not is_auto and not any(map(_is_english_only, (config.model.name, config.embedder_name, writer))):
        return config
    named_models = {"model": config.model.name, "embedder": config.embedder}
    for role, name in named_models.items():
        if config.multilingual and _is_english_only(name):
            raise InputError(
                f"multilingual=True (--multilingual) conflicts with {role}={name!r}, which reads only "
                f"English. Pass --{role} auto, or a multilingual one."
            )
    languages = _detect_training_languages(training_set)
    if not languages and not config.multilingual:
        return replace(config, model=replace(config.model, name=DEFAULT_MODEL)) if is_auto else config

    reason = f"Detected text in {', '.join(languages)}" if languages else "--multilingual is set"
    if is_auto:
        if config.method == "paper":
            raise InputError(
                f"{reason}, and method='paper' has no default model for other languages than English. Pass "
                "a multilingual chat model as --model, or use the default method."
            )
        print_note(f"{reason}, so the model is {MULTILINGUAL_MODEL} (1.1 GB).")
        config = replace(config, model=replace(config.model, name=MULTILINGUAL_MODEL))
    elif config.embedder == "auto":
        models.validate_model(config.model.name, requires_key=False)
        if embedder := choose_embedder(config, models):
            print_note(
                f"{reason}, so the default embedder {embedder}, which reads only English, is not used."
            )
            config = replace(config, embedder="none")
    if languages and config.writer is None and _is_english_only(writer):
        print_note(
            f"The default writer {writer} writes only English, so no round is run. For synthetic examples, "
            "pass a multilingual --writer, or ask a chat assistant with --export-request."
        )
        config = replace(config, round_count=0, skipped_round_count=config.round_count)
    for role, name in (named_models | {"writer": config.writer or ""}).items():
        if languages and _is_english_only(name):
            print_note(f"{reason}, but --{role} {name} knows only English. A multilingual one may do better.")
    return config


def restrict_languages(stages: tuple[Stage, ...], training_set: TrainingSet) -> tuple[Stage, ...]:
    """If a stage's model is English-only, accept only English and the languages that it was fitted on."""
    specs = filter(None, (stage.extractor.model_spec for stage in stages))
    if not any(_is_english_only(spec.name) for spec in specs):
        return stages
    languages = (ENGLISH, *_detect_training_languages(training_set))
    return (replace(stages[0], languages=languages), *stages[1:])


def _is_english_only(name: str | None) -> bool:
    if name is None or is_remote_model(name):
        return False
    return _ENGLISH_ONLY_MODEL.fullmatch(name.rstrip("/").rpartition("/")[2]) is not None


def _detect_training_languages(training_set: TrainingSet) -> list[str]:
    """Return the languages other than English, most frequent first. With no row, the task's text decides."""
    task = training_set.task
    sources = [training_set.rows, training_set.unlabeled_rows]
    if not any(sources):
        sources = [
            [(text,) for text in (task.instruction, *task.descriptions)],
            [example.row for example in training_set.synthetic_examples],
        ]
    counts = sum(map(_count_non_english_rows, sources), Counter[str]())
    return [language for language, _ in counts.most_common()]


def _count_non_english_rows(rows: Sequence[Row]) -> Counter[str]:
    """Count an evenly spaced sample by language. The result is empty if nearly all of it is English."""
    rows = [row for row in rows if not is_empty(row)]
    sample = rows[:: len(rows) // _MAX_SAMPLE_SIZE + 1]
    counts = Counter(filter(None, map(detect_unexpected_language, sample)))
    return counts if counts.total() > _MAX_NON_ENGLISH_FRACTION * len(sample) else Counter()
