"""The specification of a batch job, its input in chunks, and its result."""

import random
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, count, islice
from pathlib import Path

from prefer.classifier.ensemble import Classifier
from prefer.core.results import Status, Usage
from prefer.core.task import Label, Row, is_empty
from prefer.models.config import RuntimeConfig
from prefer.tables import STANDARD_STREAM, Record, TextTable, open_rows

RETRYABLE_STATUSES = (Status.BUDGET, Status.ERROR, Status.INVALID)  # a plain rerun can change these
MAX_CHUNK_CHARACTERS = 16_000_000  # bounds memory when texts are long
READ_SIZE = 128  # rows read between checks of that bound
_SAMPLE_SIZE = 1000


@dataclass(frozen=True)
class Chunk:
    """Consecutive records of the input, and the text of each."""

    index: int
    records: list[Record]
    rows: list[Row]


@dataclass(frozen=True)
class Job:
    """``input_path`` and ``output_path`` may be ``-``. A job with a ``limit`` is a trial."""

    classifier: Classifier
    input_path: Path
    output_path: Path = STANDARD_STREAM
    text: tuple[str, ...] = ()
    sheet: str | None = None
    encoding: str | None = None
    limit: int | None = None
    include_probabilities: bool = False
    min_confidence: float = 0.0
    use_ray: bool = False
    connection: RuntimeConfig = field(default_factory=RuntimeConfig)

    @property
    def is_rereadable(self) -> bool:
        """Whether the input is a regular file, as opposed to a pipe."""
        return self.input_path != STANDARD_STREAM and self.input_path.is_file()

    @contextmanager
    def open_input(self) -> Generator[TextTable]:
        """Open the first ``limit`` rows of the input."""
        fields = self.classifier.task.fields
        with open_rows(
            self.input_path, text=self.text, sheet=self.sheet, fields=fields, encoding=self.encoding
        ) as source:
            source.table.records = islice(source.table.records, self.limit)
            yield source


@dataclass
class JobResult:
    """Updated as a job runs, so that one that raises can still report its usage.

    ``first_failures`` holds the location of the first row with each failure status, and ``failure_detail``
    the model's last error message. ``unfamiliar_count`` includes the rows that ``min_confidence`` then marked
    ``unsure``, and ``empty_set_count`` counts the multi-label rows to which no label applies.
    """

    output_path: Path = STANDARD_STREAM
    status_counts: Counter[Status] = field(default_factory=Counter)
    label_counts: Counter[Label] = field(default_factory=Counter)
    first_failures: dict[Status, str] = field(default_factory=dict)
    failure_detail: str = ""
    unfamiliar_count: int = 0
    empty_set_count: int = 0
    resumed_count: int = 0
    usage: Usage = field(default_factory=Usage)

    @property
    def row_count(self) -> int:
        """The number of rows written."""
        return self.status_counts.total()

    @property
    def failed_count(self) -> int:
        """The number of rows that have no probabilities."""
        return sum(row_count for status, row_count in self.status_counts.items() if status.failed)

    @property
    def retryable_count(self) -> int:
        """The number of failed rows that a rerun may label."""
        return sum(self.status_counts[status] for status in RETRYABLE_STATUSES)

    @property
    def is_cut_short(self) -> bool:
        """Whether the budget ended the run, or the model answered no row."""
        has_no_answer = self.failed_count == self.row_count and bool(self.failure_detail)
        return has_no_answer or Status.BUDGET in self.status_counts


@dataclass
class InputSample:
    """``uncached_row_count`` rows are predicted without a cache, which deduplicates only within a chunk."""

    rows: list[Row] = field(default_factory=list)
    row_count: int = 0
    distinct_count: int = 0
    uncached_row_count: int = 0


def read_chunks(source: TextTable, chunk_size: int) -> Iterator[Chunk]:
    """Yield chunks whose boundaries depend only on the rows, so that a resumed run finds the same ones."""
    for index in count():
        chunk, character_count = Chunk(index, [], []), 0
        while len(chunk.rows) < chunk_size and character_count < MAX_CHUNK_CHARACTERS:
            records = list(islice(source.table.records, min(READ_SIZE, chunk_size - len(chunk.rows))))
            if not records:
                break
            rows = source.extract_rows(records)
            chunk.records.extend(records)
            chunk.rows.extend(rows)
            character_count += sum(map(len, chain.from_iterable(rows)))
        if not chunk.rows:
            return
        yield chunk


def sample_input(source: TextTable, chunk_size: int) -> InputSample:
    """Count the rows of ``source``, and draw a reservoir sample of the distinct non-empty ones."""
    sample, generator = InputSample(), random.Random(0)
    row_hashes: set[int] = set()
    for chunk in read_chunks(source, chunk_size):
        rows = [row for row in dict.fromkeys(chunk.rows) if not is_empty(row)]
        sample.row_count += len(chunk.rows)
        sample.uncached_row_count += len(rows)
        for row in (row for row in rows if hash(row) not in row_hashes):
            row_hashes.add(hash(row))
            if len(sample.rows) < _SAMPLE_SIZE:
                sample.rows.append(row)
            elif (index := generator.randrange(len(row_hashes))) < _SAMPLE_SIZE:
                sample.rows[index] = row
    sample.distinct_count = len(row_hashes)
    return sample
