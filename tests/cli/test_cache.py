import pytest
from support.remote import (
    ROW_COUNT,
)

from prefer.core.errors import InputError
from prefer.models import Models
from prefer.models.cache import get_cache_path
from prefer.models.config import ModelConfig, RuntimeConfig
from prefer.models.remote import consent
from prefer.models.types import (
    ModelSpec,
)

pytestmark = pytest.mark.usefixtures("isolate_remote_state")


def test_cache_can_be_disabled_shown_and_cleared(workflow):
    workflow.run_command("fit", "--no-cache")
    assert not get_cache_path().exists()
    workflow.run_command("fit")
    assert workflow.run_command("fit", "--no-cache", "--json").json["usage"]["calls"] == ROW_COUNT + 1
    assert str(get_cache_path()) in workflow.cli.run("cache").stdout
    assert workflow.cli.run("cache", "--json").json["entries"] >= ROW_COUNT
    assert workflow.cli.run("cache", "--clear").exit_code == 0
    assert workflow.run_command("fit", "--json").json["usage"]["calls"] == ROW_COUNT + 1


def test_cache_clear_repairs_a_corrupt_cache(workflow):
    get_cache_path().parent.mkdir()
    get_cache_path().write_bytes(b"not a database" * 100)
    result = workflow.run_command("fit")
    assert (result.exit_code, workflow.server.requests) == (2, []) and "prefer cache --clear" in result.output
    assert (workflow.cli.run("cache", "--clear").exit_code, workflow.run_command("fit").exit_code) == (0, 0)


@pytest.mark.parametrize("is_legacy", [False, True])
def test_cache_clear_keeps_provider_consent(cli, request, monkeypatch, is_legacy):
    if is_legacy:
        request.getfixturevalue("released_cache")
    else:
        with Models(RuntimeConfig(max_calls=0)) as models:
            models.resolve_model_spec(ModelConfig("openai:model", "stated"))
        consent._consented_urls.clear()
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-test")
    Models().validate_model(ModelSpec("openai:model"))
    assert cli.run("cache", "--clear", "--json").json["entries"] == 0
    Models().validate_model(ModelSpec("openai:model"))
    with pytest.raises(InputError, match="no fit of yours"):
        Models().validate_model(ModelSpec("anthropic:model"))
