"""The routes, and the mapping from errors to status codes."""

import logging
import traceback
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from importlib.metadata import version
from importlib.resources import files
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline

from prefer.classifier.ensemble import Classifier
from prefer.classifier.predictor import Predictions, Predictor
from prefer.core.errors import PreferError
from prefer.core.task import Row
from prefer.models import Models
from prefer.server import schema
from prefer.server.batcher import Batcher, QueueFullError
from prefer.server.middleware import ASSETS_PATH, SecurityMiddleware, build_error_response

_logger = logging.getLogger("prefer.server")
_REMOTE_WORKER_COUNT = 64  # concurrent batches, so that no call waits for the slowest one of another batch
_ERROR_DESCRIPTIONS = {
    400: "The body cannot be read.",
    401: "The server has a token, and the request lacks it.",
    403: "The request came from another site's page, or under a name that is not loopback.",
    413: "The body has too many bytes or texts.",
    415: "The body is not marked as JSON.",
    422: "The body does not have the right shape.",
    429: "Too many rows are waiting. Try again after `Retry-After` seconds.",
    503: "The model cannot be used.",
}


def create_app(
    classifier: Classifier,
    models: Models,
    *,
    token: str | None = None,
    min_confidence: float = 0.0,
    max_rows: int = 1000,
    max_bytes: int = 2**20,
    max_queue: int = 4096,
) -> FastAPI:
    """Create the FastAPI application that serves a classifier.

    Parameters
    ----------
    classifier : Classifier
        The ``classifier_`` attribute of a fitted ``PreferClassifier``.
    models : Models
        An open model runtime. Its budget holds for the lifetime of the application.
    token : str, optional
        The bearer token that requests must send. Without one, the Host header must be a loopback address.
    min_confidence : float, default=0.0
        Rows below this confidence get no label, unless the request sets its own threshold.
    max_rows : int, default=1000
        The maximum number of texts in a request.
    max_bytes : int, default=2**20
        The maximum size of a request body.
    max_queue : int, default=4096
        The maximum number of accepted rows that await a prediction.

    Returns
    -------
    FastAPI
        The application. ``app.state.row_count`` counts the rows that it has answered.
    """
    predictor = Predictor(classifier, models)
    is_remote = [models.get_capabilities(spec.name).is_remote for spec in classifier.model_specs]
    worker_count = _REMOTE_WORKER_COUNT if is_remote and all(is_remote) else 1
    batcher = Batcher(predictor.predict, predictor.batch_size, max_queue, worker_count)

    @asynccontextmanager
    async def manage_lifespan(_: FastAPI) -> AsyncGenerator[None]:
        yield
        await batcher.close()

    app = FastAPIOffline(
        title="prefer",
        summary="Labels texts with one classifier.",
        version=version("prefer-ensemble"),
        redoc_url=None,
        static_url=ASSETS_PATH,
        swagger_ui_parameters={"validatorUrl": None},
        telemetry={"logs": False},  # telemetry logs can quote a request
        max_body_size=max_bytes,
        lifespan=manage_lifespan,
        exception_handlers={RequestValidationError: _handle_validation_error},
    )
    app.add_middleware(SecurityMiddleware, token=token)
    app.state.row_count = 0

    async def predict_texts(texts: list[Any], threshold: float | None) -> list[dict[str, Any]]:
        if len(texts) > max_rows:
            raise HTTPException(413, f"There are {len(texts):,} texts. Send at most {max_rows:,} a request.")
        predictions = await _submit_rows(batcher, [schema.convert_to_row(text) for text in texts])
        app.state.row_count += len(texts)
        threshold = min_confidence if threshold is None else threshold
        return schema.build_predictions(predictions.apply_min_confidence(threshold))

    router = APIRouter(
        dependencies=[Depends(HTTPBearer())] if token else [],  # only for the OpenAPI docs
        responses={
            code: {"description": text, "model": schema.ErrorResponse}
            for code, text in _ERROR_DESCRIPTIONS.items()
        },
    )
    single_request, batch_request = schema.build_request_models(classifier.task.fields)
    single_response, batch_response = schema.build_response_models(classifier.task.is_multi_label)

    @router.post("/predict", summary="Label one text", response_model=single_response)
    async def predict_text(body: single_request) -> Any:  # type: ignore[valid-type]
        return (await predict_texts([body.text], body.min_confidence))[0]  # type: ignore[attr-defined]

    @router.post("/predict/batch", summary=f"Label up to {max_rows:,} texts", response_model=batch_response)
    async def predict_batch(body: batch_request) -> Any:  # type: ignore[valid-type]
        return {"predictions": await predict_texts(body.texts, body.min_confidence)}  # type: ignore[attr-defined]

    @router.get("/classifier", summary="The task, its input fields and its labels")
    async def get_classifier() -> schema.ClassifierInfo:
        task = classifier.task
        return schema.ClassifierInfo(
            task=task.instruction, fields=task.fields, labels=task.labels, multi_label=task.is_multi_label
        )

    app.include_router(router)
    try_page = (files(__package__) / "try.html").read_text(encoding="utf-8")

    @app.get("/health", summary="Whether the server is up; no model is called")
    async def get_health() -> schema.Health:
        return schema.Health(status="budget_ended" if models.budget_ended else "ok")

    @app.get("/", include_in_schema=False)
    async def get_try_page() -> HTMLResponse:
        return HTMLResponse(try_page)

    return app


async def _submit_rows(batcher: Batcher, rows: list[Row]) -> Predictions:
    """An error message can quote a row, so the log gets only the error's type and traceback."""
    try:
        return await batcher.submit_rows(rows)
    except QueueFullError:
        raise HTTPException(429, "Too many rows are waiting. Try again soon.", {"Retry-After": "1"}) from None
    except PreferError as error:
        _logger.error("The model cannot be used. The response to the client has the reason.")
        raise HTTPException(503, str(error)) from None
    except Exception as error:
        stack_trace = "".join(traceback.format_tb(error.__traceback__))
        _logger.error("A batch failed with %s:\n%s", type(error).__name__, stack_trace)
        raise HTTPException(500, "The server failed. Its log has the traceback.") from None


async def _handle_validation_error(_: Request, error: RequestValidationError) -> JSONResponse:
    """FastAPI's default response echoes the input, and fails on input that JSON cannot hold, such as NaN."""
    messages = (
        f"{'.'.join(map(str, detail['loc']))[:100]}: {detail['msg']}" for detail in error.errors()[:3]
    )
    return build_error_response(422, f"{'; '.join(messages)}. See /docs.")
