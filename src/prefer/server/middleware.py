"""Access control, decided from the request headers before any of the body is read."""

import secrets
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

ASSETS_PATH = "/assets"
_PUBLIC_PATHS = ("/", "/health", "/docs", "/openapi.json")
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self' 'unsafe-inline' data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
}


class SecurityMiddleware:
    """Checks the host, origin, token and media type of each request, and adds security headers."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        error_response = self._validate_request(scope) if scope["type"] == "http" else None
        await (error_response or self._app)(scope, receive, send_with_headers)

    def _validate_request(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        # DNS rebinding: another site can resolve to 127.0.0.1, but the Host header still names that site.
        if self._token is None and not _is_loopback_host(headers.get("host", "")):
            detail = "With no token, the Host header must be a loopback address. Set PREFER_SERVE_TOKEN."
            return build_error_response(403, detail)
        if scope["method"] not in ("GET", "HEAD") and _is_cross_site(headers):
            detail = "Cross-site requests are not allowed. Call this server from your back end."
            return build_error_response(403, detail)
        is_public = scope["path"] in _PUBLIC_PATHS or scope["path"].startswith(f"{ASSETS_PATH}/")
        if self._token is not None and not is_public and not _has_token(headers, self._token):
            detail = "Send the server's token as the header 'Authorization: Bearer TOKEN'."
            return build_error_response(401, detail, {"WWW-Authenticate": "Bearer"})
        media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
        if scope["method"] == "POST" and media_type != "application/json":
            return build_error_response(415, "Send JSON, with the header 'Content-Type: application/json'.")
        return None


def build_error_response(status: int, detail: str, headers: dict[str, str] | None = None) -> JSONResponse:
    """Build an error response. Lone surrogates in ``detail`` are escaped."""
    return JSONResponse({"detail": detail.encode(errors="backslashreplace").decode()}, status, headers)


def _is_loopback_host(host: str) -> bool:
    with suppress(ValueError):
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ip_address(name).is_loopback
    return False


def _is_cross_site(headers: Headers) -> bool:
    """Browsers send Sec-Fetch-Site to loopback and HTTPS addresses, and only Origin to others."""
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] not in ("same-origin", "none")
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")


def _has_token(headers: Headers, token: str) -> bool:
    scheme, _, provided_token = headers.get("authorization", "").partition(" ")
    is_equal = secrets.compare_digest(provided_token.strip().encode(), token.encode())
    return scheme.lower() == "bearer" and is_equal
