"""Render a model's chat template without importing transformers."""

import re
from datetime import date
from typing import NoReturn

from prefer.core.errors import InputError
from prefer.models.local.checkpoint import Checkpoint

_PLACEHOLDER = "PREFER_MESSAGE"
_GENERATION_TAGS = re.compile(r"\{%-?\s*(?:end)?generation\s*-?%\}")  # an extension used only in training
_FIXED_DATE = date(2025, 1, 1)  # some templates include the date, and results must not depend on it


def read_special_tokens(checkpoint: Checkpoint) -> dict[str, str]:
    """Map ``bos_token``, ``eos_token`` and the other special token names to their text."""
    config = checkpoint.read_json("special_tokens_map.json") | checkpoint.read_json("tokenizer_config.json")
    return {
        key: value["content"] if isinstance(value, dict) else value
        for key, value in config.items()
        if key.endswith("_token") and isinstance(value, str | dict)
    }


def render_chat_affixes(checkpoint: Checkpoint) -> tuple[str, str] | None:
    """Return the template's text before and after one user message, or None if there is no template."""
    template = checkpoint.read_json("tokenizer_config.json").get("chat_template")
    if checkpoint.has_file("chat_template.jinja"):
        template = (checkpoint.directory / "chat_template.jinja").read_text(encoding="utf-8")
    elif isinstance(template, list):
        template = {entry["name"]: entry["template"] for entry in template}.get("default")
    if template is None:
        return None
    from jinja2 import TemplateError
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    def raise_error(reason: object) -> NoReturn:
        raise InputError(f"The chat template of {checkpoint.name} failed: {reason}. Choose another model.")

    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    try:
        rendered = sandbox.from_string(_GENERATION_TAGS.sub("", template)).render(
            messages=[{"role": "user", "content": _PLACEHOLDER}],
            add_generation_prompt=True,
            enable_thinking=False,
            tools=None,
            documents=None,
            strftime_now=_FIXED_DATE.strftime,
            raise_exception=raise_error,
            **read_special_tokens(checkpoint),
        )
    except (TemplateError, TypeError) as error:
        raise_error(error)
    prefix, placeholder, suffix = rendered.partition(_PLACEHOLDER)
    return (prefix, suffix) if placeholder else raise_error("it omits the user message")
