"""The additional header rows of Qualtrics and SurveyMonkey exports."""

from prefer.core.labels import normalize_text

_QUALTRICS_IMPORT_ID = '{"ImportId"'
_QUALTRICS_COLUMNS = frozenset(["startdate", "enddate", "responseid", "recordeddate"])
_SURVEYMONKEY_ID_COLUMNS = frozenset(["respondent id", "respondentid", "collector id", "collectorid"])
_SURVEYMONKEY_ANSWER_TYPES = frozenset(["response", "open-ended response"])


def detect_survey_header(rows: list[list[str]]) -> tuple[int, list[str]]:
    """Return the number of header rows after ``rows[0]``, and each column's question.

    The result is ``(0, [])`` unless ``rows`` start with a survey export's header.
    """
    if len(rows) < 2 or not any(rows[1]):
        return 0, []
    header, second_row = rows[:2]
    for index, cells in enumerate(rows[1:3], 1):
        if any(cell.replace(" ", "").startswith(_QUALTRICS_IMPORT_ID) for cell in cells):
            return index, second_row if index == 2 else []
    pairs = list(zip(map(normalize_text, header), map(normalize_text, second_row), strict=False))
    qualtrics_cells = [cell for name, cell in pairs if name in _QUALTRICS_COLUMNS or name == "v1"]
    if any(cell.replace(" ", "") in _QUALTRICS_COLUMNS for cell in qualtrics_cells):
        return 1, second_row  # the legacy export has no row of import ids
    if _is_surveymonkey_subheader(pairs, rows[2:]):
        questions = list[str]()
        for name in header:  # a grid names its question only above its first column
            questions.append(name.strip() or (questions[-1] if questions else name))
        return 1, [
            question if normalize_text(cell) in {"", *_SURVEYMONKEY_ANSWER_TYPES} else f"{question} - {cell}"
            for question, cell in zip(questions, second_row, strict=False)
        ]
    return 0, []


def _is_surveymonkey_subheader(pairs: list[tuple[str, str]], data_rows: list[list[str]]) -> bool:
    """Return whether the second cells of ``pairs`` name answer types or options instead of a respondent."""
    if any(cell == "open-ended response" for _, cell in pairs):
        return True
    id_cells = [cell for name, cell in pairs if name in _SURVEYMONKEY_ID_COLUMNS]
    answer_cells = [cell for _, cell in pairs if cell]
    if id_cells and not any(id_cells):
        return "response" in answer_cells or any(cell and not name for name, cell in pairs)
    return set(answer_cells) == {"response"} and not any("Response" in cells for cells in data_rows)
