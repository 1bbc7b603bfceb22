"""Every method by name. A method's module is imported only when it runs, since peers need extra packages."""

from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any

from benchmarks.quality.interface import FittedMethod, MethodContext
from benchmarks.quality.protocol import Problem
from benchmarks.quality.results import METHOD_VERSION, Cell
from prefer.core.errors import InputError

APO_CALL_COUNT = 580
GEPA_CALL_COUNT = 250  # about the calls of a default fit
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MPNET = "sentence-transformers/all-mpnet-base-v2"
MULTILINGUAL_MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


@dataclass(frozen=True)
class Method:
    """A function ``module:name`` with its arguments. ``is_versioned`` marks a form of the default method."""

    title: str
    function: str
    arguments: dict[str, Any] = field(default_factory=dict)
    uses_scorer: bool = True
    is_versioned: bool = False
    supports_multi_label: bool = False
    hide_hidden_states: bool = False

    def fit(self, problem: Problem, context: MethodContext) -> FittedMethod:
        """Fit the method to ``problem``."""
        if problem.is_multi_label and not self.supports_multi_label:
            raise InputError(f"{self.title} does not support a multi-label dataset.")
        return resolve_name(f"benchmarks.quality.{self.function}")(problem, context, **self.arguments)


def _define_default(title: str, hide_hidden_states: bool = False, **arguments: Any) -> Method:
    return Method(
        title,
        "product:fit_product",
        arguments,
        is_versioned=True,
        supports_multi_label=True,
        hide_hidden_states=hide_hidden_states,
    )


def _define_paper(title: str, **arguments: Any) -> Method:
    return Method(title, "product:fit_product", {"method": "paper", **arguments})


def _define_peer(title: str, name: str, encoder: str) -> Method:
    function = f"peers.{name}:fit_{name}"
    return Method(title, function, {"encoder": encoder}, uses_scorer=False, supports_multi_label=True)


METHODS = {
    "default": _define_default("Default"),
    "default-rounds-0": _define_default("Default, no rounds", round_count=0),
    "default-blind": _define_default("Examples without feedback", feedback=False),
    "default-provided": _define_default("Large model's examples", round_count=0, use_provided_examples=True),
    "default-unlabeled": _define_default("Default, 300 unlabelled rows", use_unlabeled_rows=True),
    "scores-embedder": _define_default("Scores and embedder", hide_hidden_states=True),
    "scores-embedder-rounds-0": _define_default(
        "Scores and embedder, no rounds", hide_hidden_states=True, round_count=0
    ),
    "no-labels": _define_default("No labels", use_labels=False),
    "no-labels-unlabeled": _define_default(
        "No labels, 50 unlabelled rows", use_labels=False, use_unlabeled_rows=True
    ),
    "paper": _define_paper("Paper's method"),
    "synonyms": _define_paper("Synonym ensemble", feedback=False),
    "paper-no-bagging": _define_paper("Paper's method, no bagging", bagging="none"),
    "paper-voting": _define_paper("Paper's method, majority voting", bagging="voting"),
    "majority": Method("Majority class", "baselines.majority:fit_majority", uses_scorer=False),
    "single": Method("Single prompt", "baselines.prompting:fit_single_prompt"),
    "cot": Method("Chain of thought", "baselines.prompting:fit_chain_of_thought"),
    "apo": Method("APO", "baselines.apo:fit_apo", {"max_calls": APO_CALL_COUNT}),
    "promptboosting": Method(
        "PromptBoosting",
        "baselines.promptboosting:fit_promptboosting",
        {"encoder": "FacebookAI/roberta-base"},
        uses_scorer=False,
    ),
    "gepa": Method("DSPy GEPA", "peers.gepa:fit_gepa", {"max_metric_calls": GEPA_CALL_COUNT}),
    "setfit-minilm": _define_peer("SetFit, MiniLM", "setfit", MINILM),
    "setfit-mpnet": _define_peer("SetFit, mpnet", "setfit", MPNET),
    "embeddings-minilm": _define_peer("MiniLM + logistic regression", "embeddings", MINILM),
    "embeddings-mpnet": _define_peer("mpnet + logistic regression", "embeddings", MPNET),
    "embeddings-multilingual": _define_peer(
        "Multilingual MiniLM + logistic regression", "embeddings", MULTILINGUAL_MINILM
    ),
}


def is_current(cell: Cell) -> bool:
    """Return whether ``cell`` describes its method as it is now."""
    method = METHODS.get(cell.key.method)
    return method is not None and (cell.version == METHOD_VERSION or not method.is_versioned)
