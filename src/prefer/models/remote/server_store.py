"""What earlier runs learned about each server: its capabilities, scoring mode and measured usage."""

import json
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from prefer.models.cache import compute_key, get_cache_path
from prefer.models.remote.capabilities import ServerCapabilities
from prefer.models.remote.endpoint import Endpoint
from prefer.models.store import KeyValueStore
from prefer.models.types import Scoring


@dataclass
class CallStatistics:
    """Totals of the calls with one JSON schema, stored in this order. Overlapping ``seconds`` count once."""

    call_count: int = 0
    estimated_input_tokens: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    seconds: float = 0.0


def get_server_store_path() -> Path:
    """Return the path of the store, beside the response cache."""
    return get_cache_path().with_name("servers.sqlite")


class ServerStore(KeyValueStore):
    """Falls back to ``legacy_store``, the response cache, where version 0.1 wrote the same entries."""

    def __init__(self, path: Path | None, legacy_store: KeyValueStore) -> None:
        super().__init__(path)
        self._legacy_store = legacy_store

    def load_capabilities(self, endpoint: Endpoint) -> ServerCapabilities | None:
        """Return None for a server that has never answered."""
        fields = self._load_json("quirks", endpoint)
        return None if fields is None else ServerCapabilities(frozenset(fields[0]), fields[1], fields[2])

    def save_capabilities(self, endpoint: Endpoint, capabilities: ServerCapabilities) -> None:
        """Store capabilities that a successful call has confirmed."""
        rejected = sorted(capabilities.rejected_parameters)
        fields = [rejected, capabilities.top_logprobs, capabilities.always_thinks]
        self._save_json(fields, "quirks", endpoint)

    def load_scoring(self, endpoint: Endpoint) -> Scoring | None:
        """Return the result of an earlier probe, or None."""
        return self._load_json("scoring", endpoint)

    def save_scoring(self, endpoint: Endpoint, scoring: Scoring) -> None:
        """Store the result of a probe."""
        self._save_json(scoring, "scoring", endpoint)

    def load_statistics(self, endpoint: Endpoint, schema: str) -> CallStatistics | None:
        """Return the latest run's totals for calls with ``schema``, or None."""
        fields = self._load_json("measures", endpoint, schema)
        return None if fields is None else CallStatistics(*fields)

    def save_statistics(self, endpoint: Endpoint, schema: str, totals: CallStatistics) -> None:
        """Store this run's totals for calls with ``schema``."""
        self._save_json(astuple(totals), "measures", endpoint, schema)

    def _load_json(self, kind: str, endpoint: Endpoint, *key_parts: str) -> Any:
        key = compute_key(kind, endpoint.name, endpoint.url, *key_parts)
        value = self.get_value(key) or self._legacy_store.get_value(key)
        return json.loads(value) if value else None

    def _save_json(self, value: object, kind: str, endpoint: Endpoint, *key_parts: str) -> None:
        self.put_value(compute_key(kind, endpoint.name, endpoint.url, *key_parts), json.dumps(value).encode())
