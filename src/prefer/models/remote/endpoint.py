"""The address of a remote model and the API key that may be sent there. Only the user selects either."""

import ipaddress
import os
import re
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit

from prefer.core.errors import InputError
from prefer.models.config import RuntimeConfig, is_remote_model
from prefer.models.types import ModelSpec, Role

type Price = tuple[float, float]


class Provider(NamedTuple):
    """A provider's default address, and the environment variables for its address and API key."""

    url: str
    url_variable: str
    key_variable: str | None


PROVIDERS = {
    "openai": Provider("https://api.openai.com/v1", "OPENAI_BASE_URL", "OPENAI_API_KEY"),
    "anthropic": Provider("https://api.anthropic.com", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"),
    "ollama": Provider("http://127.0.0.1:11434/v1", "OLLAMA_HOST", None),
}
_OLLAMA_PORT = 11434


@dataclass(frozen=True)
class Endpoint:
    """A model at an address. It holds the name of the API key's variable, never the key.

    ``trusts_environment`` is True at the address that the provider's environment variables are meant for.
    ``is_user_specified`` is True if a flag or a variable supplied the address.
    ``flag_prefix`` starts this model's flags in error messages, as in ``--writer-``.
    """

    provider: str
    model: str
    url: str
    key_variable: str | None
    trusts_environment: bool
    price: Price | None
    is_user_specified: bool = field(compare=False)
    flag_prefix: str = field(compare=False)

    @property
    def name(self) -> str:
        """The model name with its provider prefix."""
        return f"{self.provider}:{self.model}"

    @property
    def host(self) -> str:
        """The host name and port."""
        return urlsplit(self.url).netloc

    @property
    def url_flag(self) -> str:
        """The flag that sets this model's address."""
        return f"{self.flag_prefix}base-url"

    @property
    def is_custom(self) -> bool:
        """Whether the address differs from the provider's default."""
        return self.url != PROVIDERS[self.provider].url

    @property
    def is_hosted(self) -> bool:
        """Whether the address is OpenAI's or Anthropic's own."""
        return not self.is_custom and self.provider != "ollama"

    @property
    def is_loopback(self) -> bool:
        """Whether the server runs on this machine."""
        hostname = urlsplit(self.url).hostname or ""
        try:
            address = ipaddress.ip_address(hostname)
        except ValueError:
            return hostname == "localhost"
        return address.is_loopback or address.is_unspecified

    def read_key(self) -> str | None:
        """Return the API key, or None for a server that may not need one."""
        if self.key_variable is None:
            return None
        key = os.environ.get(self.key_variable, "").strip()
        if not key and (self.is_hosted or self.key_variable != PROVIDERS[self.provider].key_variable):
            raise InputError(f"{self.name} needs an API key. Set {self.describe_key_variable()}.")
        if not re.fullmatch(r"[ -~]*", key):
            variable = self.describe_key_variable()
            raise InputError(f"The API key in {variable} is not printable ASCII. Set it again.")
        return key or None

    def describe_key_variable(self) -> str:
        """Name the variable for an error message, unless its name looks like a key passed by mistake."""
        name = self.key_variable or ""
        if not re.fullmatch(r"[A-Z][A-Z_]*[A-Z0-9_]{0,8}", name):
            name = f"that {self.flag_prefix}api-key-env names (pass its name, not the key)"
        return f"the environment variable {name}"

    def describe_url_flag(self, value: str) -> str:
        """Show how to pass ``value`` as the address, on the command line and in Python."""
        return f"{self.url_flag} {value} ({self.url_flag[2:].replace('-', '_')} in Python)"


def resolve_endpoint(model: str | ModelSpec, role: Role, scorer_name: str, config: RuntimeConfig) -> Endpoint:
    """Resolve the endpoint of a model name, or of a saved specification, from ``config`` alone."""
    name = model if isinstance(model, str) else model.name
    has_same_provider = scorer_name.partition(":")[0] == name.partition(":")[0]
    can_share_server = has_same_provider or not is_remote_model(scorer_name)
    if role == "writer":
        return _resolve_writer_endpoint(name, scorer_name, can_share_server, config)
    if role == "embedder":
        endpoint = _resolve_embedder_endpoint(name, can_share_server, config)
    else:
        endpoint = _build_endpoint(name, config.base_url, config.api_key_env, config.price, "--")
    if isinstance(model, ModelSpec):
        saved_url = model.base_url or PROVIDERS[endpoint.provider].url
        # --base-url may now belong to another server, so an embedder follows it only to its saved address.
        is_confirmed = config.embedder_base_url if role == "embedder" else endpoint.is_user_specified
        if endpoint.url != saved_url and not is_confirmed:
            raise InputError(
                f"This classifier was fitted with {name} at {saved_url}, but a saved file never selects the "
                f"host that receives your rows. Pass {endpoint.describe_url_flag('URL')}."
            )
    return endpoint


def _resolve_writer_endpoint(
    name: str, scorer_name: str, can_share_server: bool, config: RuntimeConfig
) -> Endpoint:
    url, key_variable, price = config.writer_base_url, config.writer_api_key_env, config.writer_price
    if url is None and can_share_server:
        if key_variable and config.base_url and is_remote_model(scorer_name):
            raise _build_unshared_key_error("--writer-")
        url, key_variable = config.base_url, key_variable or config.api_key_env
        if scorer_name == name or not is_remote_model(scorer_name):
            price = price or config.price
    return _build_endpoint(name, url, key_variable, price, "--writer-")


def _resolve_embedder_endpoint(name: str, can_share_server: bool, config: RuntimeConfig) -> Endpoint:
    provider = name.partition(":")[0]
    if provider == "anthropic":
        raise InputError(f"embedder must be a local, openai: or ollama: model, got {name!r}.")
    url, key_variable = config.embedder_base_url, config.embedder_api_key_env
    if url is None and config.base_url:
        if not can_share_server:
            raise InputError(
                f"--base-url is the server of another provider than the embedder {name}. Pass "
                f"--embedder-base-url URL (the default address is {PROVIDERS[provider].url})."
            )
        if key_variable:
            raise _build_unshared_key_error("--embedder-")
        url, key_variable = config.base_url, config.api_key_env
    elif url is None and provider.upper() in (config.api_key_env or "").upper():
        key_variable = key_variable or config.api_key_env
    price = None if config.embedder_price is None else (config.embedder_price, 0.0)
    return _build_endpoint(name, url, key_variable, price, "--embedder-")


def _build_unshared_key_error(flag_prefix: str) -> InputError:
    return InputError(
        f"{flag_prefix}api-key-env is set without an address, and its key is never sent to --base-url. "
        f"Pass {flag_prefix}base-url URL."
    )


def _build_endpoint(
    name: str, url: str | None, key_variable: str | None, price: Price | None, flag_prefix: str
) -> Endpoint:
    provider_name, _, model = name.partition(":")
    provider = PROVIDERS[provider_name]
    if not model.strip():
        raise InputError(f"The model name must have the form {provider_name}:NAME, got {name!r}.")
    if key_variable and not url and provider_name.upper() not in key_variable.upper():
        raise InputError(
            f"{flag_prefix}api-key-env names a key that may not be for {provider_name}. Pass "
            f"{flag_prefix}base-url URL (the default address is {provider.url})."
        )
    environment_url = os.environ.get(provider.url_variable, "").strip()
    default_url = _normalize_url(environment_url or provider.url, provider_name, provider.url_variable)
    resolved_url = _normalize_url(url, provider_name, f"{flag_prefix}base-url") if url else default_url
    is_default = resolved_url == default_url
    return Endpoint(
        provider_name,
        model,
        resolved_url,
        key_variable=key_variable or (provider.key_variable if is_default else None),
        trusts_environment=is_default and provider_name != "ollama",
        price=None if price is None else (price[0], price[1]),  # a list is not hashable
        is_user_specified=bool(url or environment_url),
        flag_prefix=flag_prefix,
    )


def _normalize_url(url: str, provider_name: str, parameter: str) -> str:
    """Return the canonical form. Errors omit the value, which may contain a password."""
    url = url.strip()
    try:
        parts = _split_ollama_url(url) if provider_name == "ollama" else urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        (parts.hostname or "").encode("idna")
    except ValueError:
        is_valid = False
    if not is_valid or re.search(r"[\x00-\x20\x7f]", url):
        raise InputError(f"{parameter} must be an HTTP URL such as http://localhost:8000/v1.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise InputError(
            f"{parameter} contains a user name, a password or a query, which would be saved and printed. "
            "Remove it, and name the API key's environment variable with --api-key-env."
        )
    path = parts.path.rstrip("/").removesuffix("/chat/completions").removesuffix("/embeddings")
    if provider_name != "openai":
        path = path.removesuffix("/v1") + ("/v1" if provider_name == "ollama" else "")
    return f"{parts.scheme}://{parts.netloc.lower()}{path}"


def _split_ollama_url(url: str) -> SplitResult:
    """Also accept "host", "host:port" and ":port", as Ollama does."""
    if "://" in url:
        return urlsplit(url)
    parts = urlsplit("http://" + re.sub(r"^(?=:\d)", "127.0.0.1", url))
    return parts if parts.port else parts._replace(netloc=f"{parts.netloc}:{_OLLAMA_PORT}")
