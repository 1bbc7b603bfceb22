"""The bodies of requests and responses."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, create_model

from prefer.classifier.predictor import Predictions
from prefer.core.results import Status
from prefer.core.task import Label, Row

Cell = Annotated[str, Field(min_length=0)]  # a constraint makes pydantic reject a lone surrogate


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    min_confidence: float | None = Field(
        None, ge=0, le=1, description="A row below this gets no label, and the status `unsure`."
    )


class Prediction(BaseModel):
    prediction: Label | None = Field(description="The label, or null if the row has none.")
    confidence: float | None
    status: Status
    probabilities: dict[str, float] | None


class ClassifierInfo(BaseModel):
    task: str
    fields: tuple[str, ...]
    labels: tuple[Label, ...]
    multi_label: bool


class Health(BaseModel):
    status: Literal["ok", "budget_ended"]


class ErrorResponse(BaseModel):
    detail: str


def build_request_models(fields: tuple[str, ...]) -> tuple[Any, Any]:
    """Return the single and the batch request model. With several ``fields``, a text is an object."""
    text: Any = Cell
    if len(fields) > 1:
        cells: Any = {
            f"cell_{index}": (Cell, Field(alias=name, title=name)) for index, name in enumerate(fields)
        }
        text = create_model("Fields", __config__=Request.model_config, **cells)
    return (
        create_model("SingleRequest", __base__=Request, text=(text, ...)),
        create_model("BatchRequest", __base__=Request, texts=(list[text], Field(fail_fast=True))),
    )


def build_response_models(is_multi_label: bool) -> tuple[Any, Any]:
    """Return the single and the batch response model. With ``is_multi_label``, a prediction is a list."""
    model: Any = Prediction
    if is_multi_label:
        field = Field(
            description="The labels that apply, possibly none. Null if the row failed or is `unsure`."
        )
        model = create_model("Prediction", __base__=Prediction, prediction=(list[Label] | None, field))
    predictions = list[model], Field(description="One for each text, in order.")
    return model, create_model("BatchResponse", predictions=predictions)


def convert_to_row(text: str | BaseModel) -> Row:
    """Convert a request's text to a row of cells."""
    return (text,) if isinstance(text, str) else tuple(cell for _, cell in text)


def build_predictions(predictions: Predictions) -> list[dict[str, Any]]:
    """Convert predictions to response bodies, one for each row."""
    class_names = [str(label) for label in predictions.classes]
    columns = predictions.confidences.tolist(), predictions.probabilities.tolist()
    return [
        {
            "prediction": label,
            "confidence": None if status.failed else confidence,
            "status": status,
            "probabilities": None if status.failed else dict(zip(class_names, probabilities, strict=True)),
        }
        for label, status, confidence, probabilities in zip(
            predictions.labels, predictions.statuses, *columns, strict=True
        )
    ]
