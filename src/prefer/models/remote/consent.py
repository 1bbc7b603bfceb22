"""Provider consent: a saved classifier sends rows to a hosted provider only if the user has chosen it too.

Consent is an empty file named after the host, outside the response cache.
"""

from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import urlsplit

from prefer.core.errors import InputError
from prefer.models.cache import compute_key, get_cache_path
from prefer.models.remote.endpoint import PROVIDERS, Endpoint
from prefer.models.store import KeyValueStore

_consented_urls: set[str] = set()  # covers this process when nothing may be written


def record_consent(endpoint: Endpoint, persist: bool) -> None:
    """Record that the user selected this provider for a fit."""
    if endpoint.is_hosted:
        _consented_urls.add(endpoint.url)
        if persist:
            _write_consent(endpoint.url)


def check_consent(endpoint: Endpoint) -> None:
    """Raise ``InputError`` if only a saved file selects this provider."""
    url = endpoint.url
    if endpoint.is_user_specified or not endpoint.is_hosted or url in _consented_urls:
        return
    if not (_get_consent_path(url).exists() or _has_legacy_consent(url)):
        raise InputError(
            f"This classifier would send your rows to {endpoint.host}, which no fit of yours has used. "
            f"To allow it, pass {endpoint.describe_url_flag(url)}."
        )


def migrate_legacy_consent() -> None:
    """Copy the consent that version 0.1 recorded in the response cache, before that is deleted."""
    for provider in PROVIDERS.values():
        if _has_legacy_consent(provider.url):
            _write_consent(provider.url)


def _has_legacy_consent(url: str) -> bool:
    with suppress(InputError), closing(KeyValueStore(get_cache_path())) as cache:  # corrupt: no consent
        return cache.get_value(compute_key("chosen", url)) is not None
    return False


def _get_consent_path(url: str) -> Path:
    return get_cache_path().parent / f"consent-{urlsplit(url).hostname}"


def _write_consent(url: str) -> None:
    path = _get_consent_path(url)
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Set PREFER_CACHE_DIR.") from None
