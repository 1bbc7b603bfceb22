"""Label columns in the exports of Label Studio, Argilla, Prodigy and spaCy. doccano's are plain tables."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import starmap
from typing import Any

from prefer.tables.label_cells import parse_structured_cell
from prefer.tables.table import Column, Record, Table, format_cell

type Questions = dict[str, list[Column]]  # One column per coder, which reads None if there is no answer.
type _Response = tuple[str, str, Any]  # The question, the coder and the answer.

_UNSUBMITTED_STATUSES = ("discarded", "draft")


def find_text_prefix(table: Table) -> str:
    """Return the path under which Label Studio or Argilla stores the imported fields, or an empty string."""
    tasks = _filter_objects([cells for _, cells, _ in table.sample])
    for key, markers in (("data", {"annotations", "completions"}), ("fields", {"responses"})):
        has_marker = any(markers & task.keys() for task in tasks)
        if has_marker and all(isinstance(task.get(key), dict) for task in tasks):
            return f"{key}."
    return ""


def find_questions(table: Table, records: list[Record]) -> Questions | None:
    """Return the questions that people answered, or None if ``table`` is not a labelling tool's export."""
    if find_text_prefix(table) == "data.":
        responses = [_read_label_studio_responses(cells) for _, cells, _ in records]
    elif columns := _find_argilla_columns(table):
        responses = [_read_argilla_responses(table, columns, cells) for _, cells, _ in records]
    else:
        column = _find_prodigy_column(_filter_objects([cells for _, cells, _ in records]))
        return {column.name: [column]} if column else None
    return _group_responses(records, responses)


def group_annotation_rows(
    table: Table, records: list[Record], column: Column
) -> tuple[list[Column], list[Record]] | None:
    """Merge a flat Label Studio export, which has a row per annotation, into coder columns and tasks."""
    columns = {candidate.name: candidate for candidate in table.columns}
    if not {"id", "annotator", "annotation_id"} <= columns.keys():
        return None
    tasks: dict[str, tuple[Record, list[_Response]]] = {}
    for record in records:
        task_id, coder = (format_cell(columns[name].read(record[1])) for name in ("id", "annotator"))
        _, responses = tasks.setdefault(task_id or f"row {record[0]}", (record, []))
        if format_cell(answer := column.read(record[1])):
            responses.append((column.name, coder, answer))
    task_records = [record for record, _ in tasks.values()]
    questions = _group_responses(task_records, [iter(responses) for _, responses in tasks.values()])
    return (questions[column.name], task_records) if questions else None


def _group_responses(records: list[Record], responses: list[Iterator[_Response]]) -> Questions:
    """Index the answers by question, coder and record. A coder's repeated answer gets its own column."""
    answers: dict[str, dict[str, dict[int, Any]]] = defaultdict(lambda: defaultdict(dict))
    for (_, cells, _), record_responses in zip(records, responses, strict=True):
        for question, coder, answer in record_responses:
            name, occurrence = coder or "coder", 1
            while id(cells) in answers[question][name]:
                occurrence += 1
                name = f"{coder or 'coder'} ({occurrence})"
            answers[question][name][id(cells)] = answer
    return {question: list(starmap(_build_lookup_column, answers[question].items())) for question in answers}


def _build_lookup_column(name: str, values_by_record_id: dict[int, Any]) -> Column:
    return Column(name, lambda cells: values_by_record_id.get(id(cells)))


def _read_label_studio_responses(task: Any) -> Iterator[_Response]:
    """Yield the choices, taxonomy paths and ratings of each annotation that was not skipped."""
    for annotation in _filter_objects(task.get("annotations") or task.get("completions")):
        if annotation.get("was_cancelled"):
            continue
        user = annotation.get("completed_by")
        coder = format_cell(user.get("id") if isinstance(user, dict) else user)
        answers = defaultdict(list)
        for result in _filter_objects(annotation.get("result")):
            value, question = result.get("value"), str(result.get("from_name", "annotations"))
            if isinstance(value, dict) and value.keys() & {"choices", "taxonomy", "rating"}:
                answers[question].append(value.get("rating", value))
        for question, answer in answers.items():
            yield question, coder and f"annotator {coder}", answer


def _find_argilla_columns(table: Table) -> list[Column]:
    """Return the columns of responses: nested, flattened, or lists of objects as in Argilla 1."""
    is_nested = find_text_prefix(table) == "fields."

    def holds_responses(column: Column) -> bool:
        if (is_nested and column.name.startswith("responses")) or column.name.endswith(".responses"):
            return True
        first_value = next(filter(None, column.get_values(table.sample)), None)
        return any({"user_id", "value"} <= item.keys() for item in _filter_objects(first_value))

    return list(filter(holds_responses, table.columns))


def _read_argilla_responses(table: Table, columns: list[Column], cells: Any) -> Iterator[_Response]:
    """Yield the submitted responses of one record. Suggestions are a model's output and are not read."""

    def read_list(name: str) -> list[Any]:
        values = (column.read(cells) for column in table.columns if column.name == name)
        return next((value for value in map(parse_structured_cell, values) if isinstance(value, list)), [])

    for column in columns:
        users, statuses = (dict(enumerate(read_list(f"{column.name}.{key}"))) for key in ("users", "status"))
        question = column.name.removeprefix("responses.").removesuffix(".responses")
        for index, item in enumerate(read_list(column.name)):
            flattened = {"value": item, "user_id": users.get(index), "status": statuses.get(index)}
            response: dict[str, Any] = item if isinstance(item, dict) else flattened
            values = response.get("values")
            answers = values if isinstance(values, dict) else {question: response}
            if response.get("status") not in _UNSUBMITTED_STATUSES:
                for name, answer in answers.items():
                    if isinstance(answer, dict) and answer.get("value") is not None:
                        yield name, format_cell(response.get("user_id")), answer["value"]


def _find_prodigy_column(tasks: list[dict[str, Any]]) -> Column | None:
    """Return the label column of a Prodigy or spaCy file. A rejected label says only what a row is not."""
    if tasks and all(task.get("answer") in ("accept", "reject", "ignore") for task in tasks):
        has_options = any("accept" in task for task in tasks)
        if has_options or len({str(task.get("label")) for task in tasks}) > 1:
            key = "accept" if has_options else "label"
            return Column(key, lambda task: task.get(key) if task["answer"] == "accept" else None)
        return Column("answer", lambda task: None if task["answer"] == "ignore" else task["answer"])
    if tasks and all(isinstance(task.get("cats"), dict) for task in tasks):
        return Column("cats", lambda task: [name for name, score in task["cats"].items() if score == 1])
    return None


def _filter_objects(items: Any) -> list[dict[str, Any]]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
