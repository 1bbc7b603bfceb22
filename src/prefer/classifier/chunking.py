"""Reading rows that exceed a model's input, by pooling chunks or by selecting passages."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from prefer.core.task import Row
from prefer.models import Models
from prefer.models.tokens import estimate_max_tokens
from prefer.models.types import Embedding, ModelSpec

MIN_CHUNK_LENGTH = 64  # characters; a chunk that still overflows at this length is truncated
_FILL_FRACTION = 0.85  # of the input, as the characters per token vary within a row
_PASSAGE_LENGTH = 400  # characters, about sixty words or one clause of a contract
_SELECTED_PASSAGE_COUNT = 3
_BOUNDARIES = tuple(map(re.compile, (r"\n\s*\n|[.!?;]\s|[。！？；]", r"\s")))


@dataclass(frozen=True)
class Chunking:
    """How to read a row of more than an estimated ``max_tokens``.

    Without a ``selector``, the row is split and the features of its chunks are averaged. With one, which is
    an embedder, each long cell is replaced by its passages that are most similar to ``query``. With
    ``splits_passages``, the chunks are the passages that a selector ranks, so that each is embedded once.
    """

    max_tokens: int
    selector: ModelSpec | None = None
    query: str = ""
    splits_passages: bool = False

    def is_long(self, row: Row) -> bool:
        """Return whether ``row`` exceeds one chunk."""
        is_short = all(map(str.isascii, row)) and sum(map(len, row)) <= self.max_tokens  # spares the estimate
        return not is_short and sum(map(estimate_max_tokens, row)) > self.max_tokens

    def split_row(self, row: Row, models: Models | None = None) -> list[Row]:
        """Return the chunks to read. A dry run has no ``models``, and takes the first passages instead."""
        if not self.is_long(row):
            return [row]
        characters_per_token = sum(map(len, row)) / sum(map(estimate_max_tokens, row))
        max_length = max(int(_FILL_FRACTION * self.max_tokens * characters_per_token), MIN_CHUNK_LENGTH)
        cell_length = _compute_cell_length(row, max_length)
        if self.splits_passages:
            return [(text,) for cell in row for text in _split_passages(cell, cell_length) if text] or [row]
        if self.selector is None:
            return split_cells(row, max_length)
        return [tuple(self._select_passages(cell, cell_length, models) for cell in row)]

    def _rank_passages(self, passages: Sequence[str], models: Models | None) -> list[int]:
        """Return the indices of ``passages``, most similar to the query first.

        Vectors are centered on the passages' mean, so that the topic that they all share does not count.
        """
        if models is None or self.selector is None:
            return list(range(len(passages)))
        query, *embeddings = models.get_embedder(self.selector).embed_texts([self.query, *passages])
        vectors = {
            index: entry.vector for index, entry in enumerate(embeddings) if isinstance(entry, Embedding)
        }
        similarities = np.full(len(passages), -np.inf)
        if vectors and isinstance(query, Embedding):
            matrix = np.array(list(vectors.values()))
            mean = matrix.mean(axis=0)
            norms = np.linalg.norm(matrix - mean, axis=1) + 1e-9
            similarities[list(vectors)] = (matrix - mean) @ (query.vector - mean) / norms
        return np.argsort(-similarities, kind="stable").tolist()

    def _select_passages(self, cell: str, max_length: int, models: Models | None) -> str:
        if len(cell) <= max_length:
            return cell
        passages = _split_passages(cell, max_length)
        indices = self._rank_passages(passages, models)[:_SELECTED_PASSAGE_COUNT]
        return "\n".join(passages[index] for index in indices)


def split_cells(row: Row, max_length: int) -> list[Row]:
    """Split the long cells of ``row`` in parallel. A short cell, such as a title, is in every chunk."""
    cell_length = _compute_cell_length(row, max_length)
    columns = [split_text(cell, cell_length) if len(cell) > cell_length else [cell] for cell in row]
    return [
        tuple(column[-1] if text is None else text for text, column in zip(chunk, columns, strict=True))
        for chunk in zip_longest(*columns)
    ]


def split_text(text: str, max_length: int) -> list[str]:
    """Split into pieces of similar size, at sentence ends or else at spaces. Only whitespace is lost."""
    pieces, start = [], 0
    while (remaining := len(text) - start) > max_length:
        length = -(-remaining // -(-remaining // max_length))
        window = (start + length // 2, start + min(max_length, length * 5 // 4))
        ends = next(
            filter(
                None, ([match.end() for match in pattern.finditer(text, *window)] for pattern in _BOUNDARIES)
            ),
            None,
        )
        end = ends[-1] if ends else start + length
        pieces.append(text[start:end])
        start = end
    return list(filter(None, map(str.strip, [*pieces, text[start:]]))) or [""]


def _split_passages(cell: str, max_length: int) -> list[str]:
    """Split ``cell`` so that the selected passages have at most ``max_length`` characters together."""
    return split_text(cell, min(_PASSAGE_LENGTH, max_length // _SELECTED_PASSAGE_COUNT))


def _compute_cell_length(row: Row, max_length: int) -> int:
    """Return the largest limit per cell at which the row has at most ``max_length`` characters."""
    lengths = sorted(map(len, row))
    limits = ((max_length - sum(lengths[:index])) // (len(row) - index) for index in range(len(row)))
    return max(*limits, MIN_CHUNK_LENGTH // 2)
