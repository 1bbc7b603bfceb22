"""Sends one HTTP request through a provider's SDK. Only this module attaches the API key."""

from abc import ABC, abstractmethod
from collections import deque
from dataclasses import replace
from functools import cache
from typing import Any

import httpx2

from prefer.models.remote import errors
from prefer.models.remote.capabilities import ServerCapabilities
from prefer.models.remote.endpoint import Endpoint
from prefer.models.remote.errors import MAX_DETAIL_LENGTH, ErrorKind, RequestError, redact_message
from prefer.models.remote.providers import ApiCall, ApiResponse

_CONNECT_TIMEOUT_SECONDS = 10.0
_PROTOCOL_HEADERS = {"accept", "accept-encoding", "anthropic-version", "connection", "host", "user-agent"}
_CONTENT_HEADERS = {"content-length", "content-type"}

_get_ssl_context = cache(httpx2.create_ssl_context)


class Transport(ABC):
    """The base of each provider's wire format.

    It keeps one SDK client per in-flight call, because a shared pool scans every connection on each call.
    """

    sdk: Any  # the module that defines the exception classes
    client_class: Any

    def __init__(self, endpoint: Endpoint, timeout: float) -> None:
        self._endpoint = endpoint
        self._timeout = httpx2.Timeout(timeout, connect=min(timeout, _CONNECT_TIMEOUT_SECONDS))
        self._idle_clients: deque[Any] = deque()

    @abstractmethod
    def build_body(self, call: ApiCall, capabilities: ServerCapabilities) -> dict[str, Any]:
        """Build the request body, without the parameters that the server rejects."""

    @abstractmethod
    def post_body(self, client: Any, call: ApiCall, body: dict[str, Any]) -> ApiResponse | RequestError:
        """Send ``body`` and parse the response. SDK exceptions propagate."""

    def send_body(self, call: ApiCall, body: dict[str, Any]) -> ApiResponse | RequestError:
        """Make one attempt, and remove the API key from whatever the server returns."""
        key = self._endpoint.read_key()
        try:
            client = self._idle_clients.pop()
        except IndexError:
            client = self._create_client()
        try:
            outcome = self.post_body(client, call, body)
        except self.sdk.APIStatusError as error:
            retry_after = errors.parse_retry_after(error.response.headers)
            outcome = errors.parse_http_error(error.status_code, error.body, retry_after)
        except self.sdk.APIConnectionError as error:
            outcome = _classify_network_error(error.__cause__ or error)
        except self.sdk.APIError, LookupError, TypeError, AttributeError, ValueError, OverflowError:
            outcome = RequestError(ErrorKind.SERVER_ERROR, "the response was malformed; check the address")
        finally:
            self._idle_clients.append(client)
        if isinstance(outcome, RequestError):
            return replace(outcome, message=redact_message(outcome.message, key))
        if failure := outcome.failure:
            failure = replace(failure, detail=redact_message(failure.detail, key)[:MAX_DETAIL_LENGTH])
        return replace(outcome, text=errors.redact_generated_text(outcome.text, key), failure=failure)

    def close(self) -> None:
        """Close the idle connections."""
        while self._idle_clients:
            self._idle_clients.pop().close()

    def _create_client(self) -> Any:
        http_client = httpx2.Client(
            timeout=self._timeout,
            verify=_get_ssl_context(),
            follow_redirects=False,
            trust_env=not self._endpoint.is_loopback,  # loopback traffic never passes through a proxy
            event_hooks={"request": [self._set_headers]},
        )
        return self.client_class(
            api_key="set on each request",
            base_url=self._endpoint.url,
            http_client=http_client,
            timeout=self._timeout,
            max_retries=0,
        )

    def _set_headers(self, request: httpx2.Request) -> None:
        """Remove the headers that the SDKs take from the environment for any address, and add the key."""
        for name in list(request.headers):
            is_allowed = self._endpoint.trusts_environment or name in _PROTOCOL_HEADERS | _CONTENT_HEADERS
            if name in ("authorization", "x-api-key") or not is_allowed:
                del request.headers[name]
        key = self._endpoint.read_key()
        if key and self._endpoint.provider == "anthropic":
            request.headers["x-api-key"] = key
        elif key:
            request.headers["authorization"] = f"Bearer {key}"


def _classify_network_error(error: BaseException) -> RequestError:
    if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
        return RequestError(ErrorKind.UNREACHABLE, str(error) or "no connection")
    if isinstance(error, httpx2.TimeoutException):
        message = "no response within --timeout; raise it or lower --max-concurrency"
        return RequestError(ErrorKind.TIMEOUT, message)
    return RequestError(ErrorKind.SERVER_ERROR, f"the connection dropped: {error}")
