"""What the rounds of the calibrated method try, given what the models can do. The dry run uses it too."""

from dataclasses import dataclass

from prefer.boosting.config import FitConfig
from prefer.models import Models
from prefer.models.types import ModelSpec


@dataclass(frozen=True)
class Strategy:
    """The candidates of a round. A rewritten prompt is tried in the first ``rewrite_round_count`` rounds."""

    writes_examples: bool
    rewrite_round_count: int
    tries_backward_prompt: bool


def has_hidden_states(models: Models, scorer_spec: ModelSpec) -> bool:
    """Return whether the scorer returns a hidden state to fit a readout to."""
    return (
        scorer_spec.scoring == "logprobs" and models.get_capabilities(scorer_spec.name).returns_hidden_states
    )


def choose_embedder(config: FitConfig, models: Models) -> str | None:
    """Return the embedder that precedes the scorer. An embedding model gets no second one by default."""
    is_redundant = config.embedder == "auto" and models.is_embedding_model(config.model.name)
    return None if is_redundant else config.embedder_name


def choose_strategy(config: FitConfig, models: Models, scorer_spec: ModelSpec) -> Strategy:
    """Write examples if a hidden state or an embedding can learn from them, and otherwise prompts.

    Beside examples, only a remote writer's rewrite is worth scoring, once: a small local writer's never pays.
    """
    if models.is_embedding_model(config.model.name):
        return Strategy(True, 0, False)
    if has_hidden_states(models, scorer_spec) or choose_embedder(config, models):
        return Strategy(True, int(models.get_capabilities(config.writer_name).is_remote), False)
    return Strategy(False, config.round_count, config.bagging == "bilateral")
