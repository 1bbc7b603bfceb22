"""The vocabulary of column names, and predicates on it."""

import re
from itertools import product

from prefer.core.labels import normalize_text


def parse_words(text: str) -> frozenset[str]:
    """Build a vocabulary from words separated by spaces."""
    return frozenset(text.split())


BODY_WORDS = parse_words(
    "text texts content contents message body sentence review tweet utterance description document post "
    "abstract article passage paragraph context statement query question premise hypothesis claim evidence "
    "input feedback verbatim complaint narrative sms phrase transcript "
    "texte texto testo tekst 文本 内容 текст"
)
TITLE_WORDS = parse_words("title subject headline heading")
# Text columns that, beside a body column, were often written after the label was known.
COMMENT_WORDS = parse_words("comment comments summary response reply answer")
RATIONALE_WORDS = parse_words(
    "note notes reason reasoning rationale explanation justification resolution annotator"
)
FIELD_PAIRS = (
    ("premise", "hypothesis"),
    ("claim", "evidence"),
    *product(("question", "query"), ("sentence", "passage", "context")),
    ("question", "answer"),
)
LABEL_NAMES = parse_words(
    "label labels class category target gold y etiqueta categoria categoría catégorie kategorie "
    "klasse classe clase étiquette etichetta rótulo метка класс категория 标签 类别 分类 ラベル"
)
LABEL_HINTS = LABEL_NAMES | parse_words(
    "sentiment intent topic type tag tags team department queue emotion polarity stance choice cats "
    "categories classification verdict theme"
)
# These identify the label column only if it is the table's only categorical column.
WEAK_LABEL_HINTS = parse_words(
    "annotation truth coding coded code coder rater judgement judgment decision outcome result output "
    "answer kind genre priority severity urgency urgent rating stars score grade spam toxic hate offensive "
    "relevant relevance sarcasm sarcastic fake aspect aspects topics themes intents emotions classes"
)
# These turn a hint into an attribute of the author or source, as in "Customer type".
ENTITY_WORDS = parse_words(
    "customer patient user respondent member account device browser visit site store branch country "
    "region zip postal post file mime"
)
METADATA_WORDS = parse_words(
    "id ids idx index uuid guid hash url link date time timestamp created updated annotator "
    "unnamed split meta"
)
CODER_WORDS = parse_words("coder rater annotator labeller labeler judge reviewer worker expert")

_MODEL_OUTPUT = re.compile(
    r"(prediction|confidence|prediction_status|suggestion|source_row)(_\d+)?|probability_.+"
    r"|suggestions\..+|.+[.-]suggestion([.-].+)?"
)
_PLACEHOLDER = re.compile(r"(column|col|field|var|v|x)?[ _]?\d+|[a-z]")
_IDENTIFIER = re.compile(r"\w[\w.\-]*")
_WORD_BOUNDARY = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?<=\D)(?=\d)")


def split_words(name: str) -> list[str]:
    """Split a column name into normalized words, at punctuation, case changes and digits."""
    return [normalize_text(word) for word in _WORD_BOUNDARY.split(name) if word]


def contains_word(name: str, vocabulary: frozenset[str]) -> bool:
    """Return whether any word of ``name`` is in ``vocabulary``."""
    return not vocabulary.isdisjoint(split_words(name))


def is_model_output(name: str) -> bool:
    """Return whether ``name`` is a column that ``predict`` or ``review`` wrote, or an Argilla suggestion."""
    return _MODEL_OUTPUT.fullmatch(normalize_text(name)) is not None


def is_familiar_header(cell: str) -> bool:
    """Return whether ``cell`` is a common column name, and therefore very likely part of a header."""
    name_words = split_words(cell) if _IDENTIFIER.fullmatch(cell.strip()) else []
    vocabulary = BODY_WORDS | TITLE_WORDS | COMMENT_WORDS | LABEL_HINTS | {"id"}
    return 0 < len(name_words) <= 2 and name_words[-1] in vocabulary


def is_metadata_name(name: str) -> bool:
    """Return whether ``name`` denotes an identifier, a date or similar metadata."""
    words = split_words(name)
    is_short_name = 0 < len(words) <= 3 and LABEL_NAMES.isdisjoint(words)
    return is_short_name and (words[0] in METADATA_WORDS or words[-1] in METADATA_WORDS)


def is_positional_name(name: str) -> bool:
    """Return whether ``make_unique_names`` generated ``name`` for an unnamed column."""
    return re.fullmatch(r"column_\d+", name) is not None


def is_placeholder_name(name: str) -> bool:
    """Return whether ``name`` says nothing about the column, such as ``column_2`` or ``v1``."""
    return _PLACEHOLDER.fullmatch(normalize_text(name)) is not None


def are_numbered_names(first: str, second: str) -> bool:
    """Return whether two names differ only in a suffix, such as ``sentence1`` and ``sentence2``."""
    first_words, second_words = split_words(first), split_words(second)
    return bool(first_words) and first_words[:-1] == second_words[:-1] and len(first_words[-1]) == 1


def make_unique_names(header: list[str]) -> list[str]:
    """Name each unnamed column, and append its position to each repeated name."""
    original_names, unique_names = set(header), dict[str, None]()
    for position, name in enumerate(header, 1):
        candidate = name if name.strip() else f"column_{position}"
        while candidate in unique_names or (candidate != name and candidate in original_names):
            candidate += f"_{position}"
        unique_names[candidate] = None
    return list(unique_names)
