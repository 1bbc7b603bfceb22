"""A ``Models`` runtime in which one cached response serves every method and every draw."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from prefer.core.results import Floats
from prefer.models import Models
from prefer.models.cache import project_hidden_state
from prefer.models.client import ModelClient
from prefer.models.types import BackendCapabilities, Failure, ModelSpec, ScoreRequest, Scores


class BenchmarkModels(Models):
    """Caches whole hidden states, where `Models` would cache their projection for a single classifier."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.start_cell()

    def start_cell(self, hide_hidden_states: bool = False) -> None:
        """Forget the previous cell's requests. ``hide_hidden_states`` simulates a served scorer."""
        if not self.config.cache:
            self.close()  # discards the recent vectors, so that the cell is timed in full
        self._hide_hidden_states = hide_hidden_states
        self._scorers: dict[ModelSpec, _SharedScorer] = {}

    def get_capabilities(self, name: str) -> BackendCapabilities:
        """Return the capabilities that the current cell may use."""
        capabilities = super().get_capabilities(name)
        return (
            replace(capabilities, returns_hidden_states=False) if self._hide_hidden_states else capabilities
        )

    def get_scorer(self, spec: ModelSpec) -> Any:
        """Return the current cell's client of the scorer."""
        if spec not in self._scorers:
            capabilities = super().get_capabilities(spec.name)
            has_hidden_states = spec.scoring == "logprobs" and capabilities.returns_hidden_states
            self._scorers[spec] = _SharedScorer(super().get_scorer(spec), has_hidden_states)
        return self._scorers[spec]


@dataclass
class _SharedScorer:
    """Sends each distinct request once, so that ``full_usage`` does not count a repeat as a call."""

    client: ModelClient
    has_hidden_states: bool
    results: dict[ScoreRequest, Scores | Failure] = field(default_factory=dict)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.client, name)

    def score_requests(
        self, requests: Sequence[ScoreRequest], projection: Floats | None = None
    ) -> list[Scores | Failure]:
        full_requests = [replace(request, return_hidden_state=self.has_hidden_states) for request in requests]
        new_requests = [request for request in full_requests if request not in self.results]
        self.results.update(zip(new_requests, self.client.score_requests(new_requests), strict=True))
        return [
            _restrict_result(self.results[full_request], request, projection)
            for request, full_request in zip(requests, full_requests, strict=True)
        ]


def _restrict_result(
    result: Scores | Failure, request: ScoreRequest, projection: Floats | None
) -> Scores | Failure:
    if isinstance(result, Failure):
        return result
    if request.return_hidden_state:
        return project_hidden_state(result, projection)
    return replace(result, hidden_state=None)
