import os

import pytest
from hypothesis import settings
from support.cli import cli, server  # noqa: F401
from support.remote import command, isolate_remote_state, released_cache, workflow  # noqa: F401

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("quick")

PROVIDER_VARIABLE_PREFIXES = ("OPENAI_", "ANTHROPIC_", "OLLAMA_")


@pytest.fixture(autouse=True)
def isolate_environment(tmp_path, monkeypatch):
    """Hide the developer's response cache, API keys and server URLs from every test."""
    monkeypatch.setenv("PREFER_CACHE_DIR", str(tmp_path / "response-cache"))
    for name in [name for name in os.environ if name.startswith(PROVIDER_VARIABLE_PREFIXES)]:
        monkeypatch.delenv(name)
