"""The models of one run. Each is opened once, on first use."""

import threading
from dataclasses import replace
from functools import partial
from typing import Self

from prefer.core.errors import require_extra
from prefer.core.progress import Progress, RowProgress
from prefer.core.results import Usage
from prefer.models.budget import Budget
from prefer.models.cache import ResponseCache, get_cache_path
from prefer.models.client import ModelClient, RunState
from prefer.models.config import ModelConfig, RuntimeConfig, is_remote_model
from prefer.models.local_factory import LocalBackendFactory
from prefer.models.remote import specs
from prefer.models.remote.backend import REMOTE_CAPABILITIES, RemoteBackend, probe_scoring
from prefer.models.remote.consent import check_consent, record_consent
from prefer.models.remote.endpoint import Endpoint, resolve_endpoint
from prefer.models.remote.http_client import HttpClient
from prefer.models.remote.pricing import check_price
from prefer.models.remote.server_store import ServerStore, get_server_store_path
from prefer.models.types import BackendCapabilities, BackendFactory, ModelSpec, Role


class Models:
    """The scorer, writer and embedder of one run, with one cache and one budget. Use it in ``with``.

    Parameters
    ----------
    config : RuntimeConfig, optional
        Server addresses, spending limits, the cache switch and the device.
    progress : Progress, optional
        Receives progress and notes. By default nothing is shown.
    backend_factory : BackendFactory, optional
        Serves every model name in place of the built-in local and remote backends.
    """

    def __init__(
        self,
        config: RuntimeConfig | None = None,
        progress: Progress | None = None,
        backend_factory: BackendFactory | None = None,
    ) -> None:
        self.config = config or RuntimeConfig()
        self.progress = RowProgress(progress or Progress())
        self.backend_factory = backend_factory or LocalBackendFactory(self.progress, self.config.device)
        self.cache = ResponseCache(get_cache_path() if self.config.cache else None)
        self.server_store = ServerStore(get_server_store_path() if self.config.cache else None, self.cache)
        self._uses_remote_backends = backend_factory is None
        self._budget = Budget(self.config.max_calls, self.config.max_cost)
        self._state = RunState(self.cache, self._budget, self.progress)
        self._clients: dict[tuple[ModelSpec, Endpoint | None], ModelClient] = {}
        self._writer_specs: dict[str, ModelSpec] = {}
        self._http_clients: dict[Endpoint, HttpClient] = {}
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def usage(self) -> Usage:
        """The calls, tokens, cost and cache hits so far."""
        return self._budget.usage

    @property
    def full_usage(self) -> Usage:
        """What the run would have used with an empty cache."""
        return replace(self.usage, cache_hits=0) + self._budget.cached_usage

    @property
    def calls_left(self) -> int | None:
        """The calls that ``max_calls`` still allows, or None without a limit."""
        return self._budget.calls_left

    @property
    def cost_left(self) -> float | None:
        """``max_cost`` minus spent and reserved USD, or None without a limit."""
        return self._budget.cost_left

    @property
    def budget_ended(self) -> bool:
        """Whether a request was withheld because of ``max_calls`` or ``max_cost``."""
        return self._budget.is_exhausted

    def get_last_failure_detail(self) -> str:
        """Return the reason for the latest failed request, with the server's message, or "" if none."""
        return self._state.last_failure_detail

    def get_capabilities(self, name: str) -> BackendCapabilities:
        """Return the capabilities of the model's backend, without a download or a call."""
        return REMOTE_CAPABILITIES if self._is_remote(name) else self.backend_factory.get_capabilities(name)

    def is_embedding_model(self, name: str) -> bool:
        """Return whether ``name`` is an in-process model that only embeds text. No weights are downloaded."""
        return not self._is_remote(name) and self.backend_factory.is_embedding_model(name)

    def get_endpoint(
        self, model: str | ModelSpec, role: Role = "scorer", scorer: ModelConfig | None = None
    ) -> Endpoint | None:
        """Return the server of a model, or None if it runs in this process.

        A writer or an embedder may share the server of ``scorer``.
        """
        if not self._is_remote(model if isinstance(model, str) else model.name):
            return None
        if isinstance(model, ModelSpec) and model.answer_format == specs.EMBEDDING_FORMAT:
            role = "embedder"
        return resolve_endpoint(model, role, scorer.name if scorer else "", self.config)

    def validate_model(
        self,
        model: str | ModelSpec,
        role: Role = "scorer",
        *,
        scorer: ModelConfig | None = None,
        requires_key: bool = True,
    ) -> None:
        """Raise ``InputError`` for an unusable model, without a call. A dry run requires no API key."""
        endpoint = self.get_endpoint(model, role, scorer)
        if endpoint is None:
            spec = ModelSpec(model) if isinstance(model, str) else model
            self.backend_factory.validate_model(spec.name, spec.revision)
            return
        self._validate_endpoint(endpoint)
        if requires_key:
            if isinstance(model, ModelSpec):
                check_consent(endpoint)
            endpoint.read_key()

    def resolve_model_spec(self, config: ModelConfig) -> ModelSpec:
        """Resolve the scorer's automatic settings. A server is probed once for its scoring mode."""
        endpoint = self.get_endpoint(config.name)
        if endpoint is None:
            return self.backend_factory.resolve_spec(config, "scorer")
        self.cache.prepare_database()
        record_consent(endpoint, persist=self.config.cache)
        scoring = specs.get_known_scoring(config, endpoint, self.server_store)
        if scoring is None and (scoring := probe_scoring(self._get_http_client(endpoint))):
            self.server_store.save_scoring(endpoint, scoring)
        return specs.build_scorer_spec(config, endpoint, scoring or "logprobs")

    def resolve_embedder_spec(self, name: str, scorer: ModelConfig | None = None) -> ModelSpec:
        """Resolve the embedder's automatic settings."""
        endpoint = self.get_endpoint(name, "embedder", scorer)
        if endpoint is None:
            return self.backend_factory.resolve_spec(ModelConfig(name), "embedder")
        record_consent(endpoint, persist=self.config.cache)
        return specs.build_embedder_spec(endpoint)

    def get_scorer(self, spec: ModelSpec) -> ModelClient:
        """Return the client of a resolved or saved scorer."""
        return self._get_client(spec, self.get_endpoint(spec))

    def get_embedder(self, spec: ModelSpec) -> ModelClient:
        """Return the client of a resolved or saved embedder."""
        return self._get_client(spec, self.get_endpoint(spec, "embedder"))

    def get_writer(self, name: str, scorer: ModelConfig) -> ModelClient:
        """Return the client of the writer, which may share the server of ``scorer``."""
        if endpoint := self.get_endpoint(name, "writer", scorer):
            return self._get_client(specs.build_writer_spec(endpoint, scorer), endpoint, is_saved=False)
        with self._lock:
            if name not in self._writer_specs:
                self._writer_specs[name] = self.backend_factory.resolve_spec(ModelConfig(name), "writer")
        return self._get_client(self._writer_specs[name], None)

    def close(self) -> None:
        """Release connections and weights. They reopen on the next use."""
        for http_client in self._http_clients.values():
            http_client.close()
        self._http_clients.clear()
        self._clients.clear()
        self._state.permanent_failures.clear()
        self.server_store.close()
        self.cache.close()

    def _is_remote(self, name: str) -> bool:
        return self._uses_remote_backends and is_remote_model(name)

    def _validate_endpoint(self, endpoint: Endpoint) -> None:
        if endpoint.provider == "anthropic":
            require_extra("anthropic", f"The model {endpoint.name}", "anthropic")
        check_price(endpoint, self.config.max_cost)

    def _get_client(self, spec: ModelSpec, endpoint: Endpoint | None, is_saved: bool = True) -> ModelClient:
        with self._lock:
            if (spec, endpoint) not in self._clients:
                if endpoint is None:
                    backend = self.backend_factory.open_backend(spec)
                else:
                    if is_saved:
                        check_consent(endpoint)
                    backend = RemoteBackend(spec, partial(self._get_http_client, endpoint))
                self._clients[spec, endpoint] = ModelClient(backend, self._state, endpoint)
            return self._clients[spec, endpoint]

    def _get_http_client(self, endpoint: Endpoint) -> HttpClient:
        """Share one per endpoint, so that a scorer that is also the writer has one concurrency limit."""
        with self._lock:
            if endpoint not in self._http_clients:
                self._validate_endpoint(endpoint)
                self._http_clients[endpoint] = HttpClient(
                    endpoint, self.config, self._budget, self.server_store, self.progress
                )
                if not endpoint.is_loopback:
                    self.progress.print_note(f"Sending text to {endpoint.name} at {endpoint.host}.")
            return self._http_clients[endpoint]
