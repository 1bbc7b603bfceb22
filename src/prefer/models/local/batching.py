"""Group sequences into batches under a token limit."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized

import numpy as np
from numpy.typing import NDArray

from prefer.core.errors import ModelError


def split_batches(token_counts: Mapping[int, int], token_limit: int) -> Iterator[list[int]]:
    """Yield keys by increasing count, in batches within ``token_limit``. A larger item is yielded alone."""
    batch: list[int] = []
    total = 0
    for key in sorted(token_counts, key=token_counts.__getitem__):
        if batch and total + token_counts[key] > token_limit:
            yield batch
            batch, total = [], 0
        batch.append(key)
        total += token_counts[key]
    if batch:
        yield batch


def map_batches[T: Sized, R](
    run_batch: Callable[[list[T]], Iterable[R]], items: Sequence[T], token_limit: int
) -> list[R]:
    """Apply ``run_batch`` to batches of items of similar length, and return its results in input order."""
    results: dict[int, R] = {}
    for batch in split_batches(dict(enumerate(map(len, items))), token_limit):
        results |= zip(batch, run_batch([items[index] for index in batch]), strict=True)
    return [results[index] for index in range(len(items))]


def pad_tokens(sequences: Sequence[Sequence[int]], pad_left: bool = False) -> NDArray[np.int64]:
    """Return a matrix with a row for each sequence, padded with -1."""
    padded = np.full((len(sequences), max(map(len, sequences))), -1)
    for row, sequence in zip(padded, sequences, strict=True):
        start = len(row) - len(sequence) if pad_left else 0
        row[start : start + len(sequence)] = sequence
    return padded


def run_batches(
    token_counts: Mapping[int, int], token_limit: int, run_batch: Callable[[list[int]], None]
) -> None:
    """Call ``run_batch`` on each batch. After a ``MemoryError``, continue with batches of half the size."""
    pending = deque(split_batches(token_counts, token_limit))
    while pending:
        try:
            run_batch(pending[0])
            pending.popleft()
        except MemoryError:
            token_count = sum(token_counts[key] for key in pending[0])
            if len(pending[0]) == 1:
                raise ModelError(
                    f"Out of memory on a single input of {token_count} tokens. Free the device's memory, "
                    "pass --device cpu, or fit with a smaller model or a lower --max-input-tokens."
                ) from None
            remaining = {key: token_counts[key] for batch in pending for key in batch}
            pending = deque(split_batches(remaining, token_count // 2))
