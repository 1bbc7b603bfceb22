import pytest

from prefer.core.errors import InputError
from prefer.models import Models
from prefer.models.config import ModelConfig, RuntimeConfig
from prefer.models.remote import consent
from prefer.models.types import ModelSpec

pytestmark = pytest.mark.usefixtures("isolate_remote_state")


@pytest.mark.parametrize(
    ("spec", "parameter"),
    [
        (ModelSpec("openai:model"), "base_url"),
        (ModelSpec("openai:model", answer_format="embeddings"), "embedder_base_url"),
    ],
)
def test_check_consent_requires_a_fit_or_an_explicit_address(monkeypatch, spec, parameter):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    with Models() as models:
        for use_spec in (models.validate_model, models.get_scorer):
            with pytest.raises(InputError, match=rf"no fit of yours.*\({parameter} in Python"):
                use_spec(spec)
    Models(RuntimeConfig(**{parameter: "https://api.openai.com/v1"})).validate_model(spec)
    with Models(RuntimeConfig(max_calls=0)) as models:
        models.resolve_model_spec(ModelConfig("openai:another", scoring="stated"))
    consent._consented_urls.clear()
    Models().validate_model(spec)
