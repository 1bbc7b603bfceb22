"""``prefer serve``"""

from pathlib import Path
from typing import Any

import click

from prefer.classifier.serialization import load_classifier
from prefer.cli import options
from prefer.cli.console import open_runtime, print_json, print_line
from prefer.core.errors import require_extra
from prefer.core.formatting import format_count
from prefer.models.config import RuntimeConfig


@click.command()
@options.classifier_argument
@click.option("--host", default="127.0.0.1", metavar="ADDRESS", help="The address to listen on.")
@options.count_option("--port", type=click.IntRange(0, 65535), default=8000, help="0 picks a free port.")
@options.min_confidence_option
@options.count_option("--max-rows", default=1000, help="Texts per request.")
@options.count_option("--max-bytes", default=2**20, help="Bytes per request body.")
@options.count_option("--max-queue", default=4096, help="Rows waiting for the model.")
@options.json_option
@options.connection_options
def command(
    classifier_path: Path, host: str, port: int, as_json: bool, connection: RuntimeConfig, **settings: Any
) -> None:
    """Serve a classifier over HTTP.

    /docs describes the API. Any --host but loopback needs a token in PREFER_SERVE_TOKEN.

    \b
    Examples:
      prefer serve tickets.prefer
      curl localhost:8000/predict --json '{"text": "I was charged twice"}'
    """
    require_extra("serve", "prefer serve", "fastapi", "fastapi_offline", "uvicorn")
    from prefer.server import create_app, runner

    classifier, token = load_classifier(classifier_path), runner.read_token()
    with runner.open_listener(host, port, token) as listener, open_runtime(connection) as models:
        app = create_app(classifier, models, token=token, **settings)
        runner.warm_up_models(classifier, models)
        runner.run_server(app, listener, models.progress)
        if as_json:
            print_json(rows=app.state.row_count, usage=models.usage)
        else:
            print_line(f"Stopped after answering {format_count(app.state.row_count, 'row')}.")
