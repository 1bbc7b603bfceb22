"""The server process: its token, its socket, model warm-up and uvicorn."""

import os
import re
import signal
import socket
from ipaddress import ip_address

import uvicorn
from fastapi import FastAPI

from prefer.classifier.ensemble import Classifier
from prefer.core.errors import InputError
from prefer.core.progress import Progress
from prefer.models import Models
from prefer.models.config import RuntimeConfig

TOKEN_VARIABLE = "PREFER_SERVE_TOKEN"
_TOKEN_REMEDY = 'Generate one with: python -c "import secrets; print(secrets.token_urlsafe())"'
_LISTEN_BACKLOG = 2048  # uvicorn's default


def read_token() -> str | None:
    """Read and validate the bearer token in the environment."""
    token = os.environ.get(TOKEN_VARIABLE) or None
    if token is not None and not re.fullmatch("[!-~]{16,}", token):
        raise InputError(
            f"{TOKEN_VARIABLE} must be at least 16 ASCII characters with no spaces. {_TOKEN_REMEDY}"
        )
    return token


def open_listener(host: str, port: int, token: str | None) -> socket.socket:
    """Bind the port, so that a conflict is reported before any model loads."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if token is None and not ip_address(address[0]).is_loopback:
            raise InputError(
                f"--host {host} is not a loopback address, so the server needs a token in the environment "
                f"variable {TOKEN_VARIABLE}. {_TOKEN_REMEDY}"
            )
        listener = socket.create_server(address, family=family, backlog=_LISTEN_BACKLOG)
    except (OSError, UnicodeError) as error:
        message = f"Cannot listen on {host}:{port}: {error}. Choose another --port or --host."
        raise InputError(message) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio leaves it off on such a socket
    return listener


def warm_up_models(classifier: Classifier, models: Models) -> None:
    """Load the local models and open the cache, without using the budget. Weights are kept per process."""
    fields = classifier.task.fields
    with Models(RuntimeConfig(cache=False, device=models.config.device), models.progress) as warm_up_runtime:
        for stage in classifier.stages:
            spec = stage.extractor.model_spec
            if spec is None or not models.get_capabilities(spec.name).is_remote:
                stage.extractor.extract_features(fields, [("Hello",) * len(fields)], warm_up_runtime)
    models.cache.prepare_database()
    models.progress.start_activity("")


def run_server(app: FastAPI, listener: socket.socket, progress: Progress) -> None:
    """Serve until SIGINT or SIGTERM, then finish the accepted requests."""
    # The access log is off because a URL can contain text.
    server = uvicorn.Server(uvicorn.Config(app, access_log=False, log_level="warning", ws="none"))
    # After shutdown uvicorn raises the signal again, which would end the process before its summary.
    previous_handlers = {
        number: signal.signal(number, server.handle_exit) for number in (signal.SIGINT, signal.SIGTERM)
    }
    host, port = listener.getsockname()[:2]
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    progress.print_note(f"Serving on {url} (API docs at {url}/docs). Press Ctrl-C to stop.")
    try:
        server.run([listener])
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
