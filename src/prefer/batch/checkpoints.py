"""The predictions of finished chunks, stored in ``OUTPUT.partial`` so that a stopped run can resume.

A run always writes its output from the first row, and reuses a chunk's predictions only if the classifier
and every text of the chunk are unchanged. No output format needs to be appended to. Only hashes of the texts
are stored.
"""

import errno
import hashlib
import json
import sqlite3
from collections.abc import Generator
from contextlib import closing, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

import numpy as np

from prefer.batch.job import RETRYABLE_STATUSES, Chunk, Job, JobResult
from prefer.classifier.predictor import Predictions
from prefer.classifier.serialization import compute_checksum
from prefer.core.errors import InputError, PreferError
from prefer.core.results import Status
from prefer.core.task import Row
from prefer.tables import STANDARD_STREAM

_STATUSES_BY_NAME = {status.value: status for status in Status}


class CheckpointStore:
    """Predictions by chunk key, in SQLite."""

    def __init__(self, database: sqlite3.Connection, job: Job) -> None:
        self._database, self._rule = database, job.classifier.decision_rule
        base_urls = job.connection.base_url, job.connection.embedder_base_url
        self._run_key = [version("prefer-ensemble"), compute_checksum(job.classifier), *base_urls]

    @property
    def is_empty(self) -> bool:
        """Whether no chunk is stored."""
        return self._database.execute("SELECT 1 FROM chunks LIMIT 1").fetchone() is None

    def compute_key(self, chunk: Chunk) -> bytes:
        """Hash everything that the chunk's predictions depend on."""
        return hashlib.sha256(json.dumps([self._run_key, chunk.index, chunk.rows]).encode()).digest()

    def load_predictions(self, key: bytes) -> Predictions | None:
        """Return the stored predictions of a chunk, or None."""
        query = "SELECT statuses, probabilities FROM chunks WHERE key = ?"
        if (entry := self._database.execute(query, (key,)).fetchone()) is None:
            return None
        statuses = [_STATUSES_BY_NAME[name] for name in entry[0].split()]
        probabilities = np.frombuffer(entry[1], "<f8").reshape(len(statuses), -1).copy()
        return Predictions(self._rule, probabilities, statuses, np.zeros(len(statuses), dtype=int))

    def select_pending_rows(self, key: bytes, chunk: Chunk) -> list[Row]:
        """Return the rows of ``chunk`` that have no stored prediction."""
        stored = self.load_predictions(key)
        return chunk.rows if stored is None else [chunk.rows[index] for index in _find_pending(stored)]

    def recover_predictions(self, key: bytes, error: PreferError) -> Predictions:
        """Return the stored predictions if ``error`` came from retrying only ``invalid`` rows, or raise it.

        Such rows often fail again, and trip the circuit breaker although the model works for the others.
        """
        stored = self.load_predictions(key)
        if stored is None or {stored.statuses[index] for index in _find_pending(stored)} != {Status.INVALID}:
            raise error
        return stored

    def save_predictions(self, key: bytes, predictions: Predictions) -> Predictions:
        """Store the ``predictions`` of a chunk's pending rows, and return those of the whole chunk."""
        merged = self.load_predictions(key)
        if merged is None:
            merged = predictions
        else:
            indices = _find_pending(merged)
            merged.probabilities[indices] = predictions.probabilities
            for index, status in zip(indices, predictions.statuses, strict=True):
                merged.statuses[index] = status
        values = key, " ".join(merged.statuses), merged.probabilities.astype("<f8").tobytes()
        self._database.execute("INSERT OR REPLACE INTO chunks VALUES (?, ?, ?)", values)
        return merged


def _find_pending(predictions: Predictions) -> list[int]:
    return [index for index, status in enumerate(predictions.statuses) if status in RETRYABLE_STATUSES]


@contextmanager
def open_checkpoints(job: Job, result: JobResult) -> Generator[CheckpointStore]:
    """Open the store, and delete it once ``result`` is final. A trial or a pipe gets a temporary one."""
    if job.output_path == STANDARD_STREAM or job.limit is not None:
        with _open_store(job, None) as store:
            yield store
        return
    output_path = job.output_path.resolve()
    directory = output_path.with_name(f"{output_path.name}.partial")
    directory.mkdir(mode=0o700, exist_ok=True)
    database_path, is_obsolete = directory / "progress", False
    try:
        with _open_store(job, database_path) as store:
            try:
                yield store
                is_obsolete = not result.retryable_count
            finally:
                is_obsolete = is_obsolete or store.is_empty
    finally:
        if is_obsolete:
            database_path.unlink(missing_ok=True)
            with suppress(OSError):
                directory.rmdir()


@contextmanager
def _open_store(job: Job, path: Path | None) -> Generator[CheckpointStore]:
    """The exclusive lock on the database keeps a second run from writing the same output."""
    try:
        with closing(sqlite3.connect(path or "", timeout=0, isolation_level=None)) as database:
            database.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; "
                "CREATE TABLE IF NOT EXISTS chunks (key PRIMARY KEY, statuses, probabilities); COMMIT"
            )
            yield CheckpointStore(database, job)
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname == "SQLITE_BUSY":
            message = f"Another run is writing {job.output_path}. Wait, or choose another output."
            raise InputError(message) from None
        if error.sqlite_errorname in ("SQLITE_NOTADB", "SQLITE_CORRUPT"):
            raise InputError(f"The checkpoint file {path} is damaged. Delete it and run again.") from None
        message = f"Cannot save a checkpoint, because the disk is full or failing: {error}"
        raise OSError(errno.ENOSPC, message, path) from None
