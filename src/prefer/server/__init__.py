"""The HTTP server for one classifier. It needs the ``serve`` extra."""

from prefer.server.app import create_app

__all__ = ["create_app"]
