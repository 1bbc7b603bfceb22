"""Dynamic batching of concurrent requests, with a bounded queue."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from prefer.classifier.predictor import Predictions
from prefer.core.task import Row

# Clients that were just answered need time to send their next request, or batches stay half full. A single
# worker therefore waits for this fraction of the last batch's duration.
_BATCH_DELAY_FRACTION = 0.04
_MAX_BATCH_DELAY_SECONDS = 0.1


class QueueFullError(Exception):
    """The request was rejected because it would exceed ``max_queue`` rows."""


class Batcher:
    """Runs ``predict`` on ``worker_count`` threads. Requests that arrive while all are busy form a batch."""

    def __init__(
        self, predict: Callable[[list[Row]], Predictions], batch_size: int, max_queue: int, worker_count: int
    ) -> None:
        self._predict, self._batch_size = predict, batch_size
        self._max_queue, self._worker_count = max_queue, worker_count
        self._executor = ThreadPoolExecutor(worker_count, "prefer-serve")
        self._queue: deque[tuple[list[Row], asyncio.Future[Predictions]]] = deque()
        self._workers: set[asyncio.Task[None]] = set()
        self._pending_row_count = 0
        self._delay_seconds = 0.0

    async def submit_rows(self, rows: list[Row]) -> Predictions:
        """Queue ``rows`` and await their predictions. An empty queue accepts a request of any size."""
        if self._pending_row_count and self._pending_row_count + len(rows) > self._max_queue:
            raise QueueFullError
        future = asyncio.get_running_loop().create_future()
        self._queue.append((rows, future))
        self._pending_row_count += len(rows)
        self._workers = {worker for worker in self._workers if not worker.done()}
        if len(self._workers) < self._worker_count:
            self._workers.add(asyncio.create_task(self._drain_queue()))
        return await asyncio.shield(future)

    async def close(self) -> None:
        """Finish the accepted requests, and stop the threads."""
        await asyncio.gather(*(worker for worker in self._workers if not worker.done()))
        self._executor.shutdown()

    async def _drain_queue(self) -> None:
        while self._queue:
            await asyncio.sleep(self._delay_seconds if self._worker_count == 1 else 0)
            if self._queue:
                await self._run_batch()

    async def _run_batch(self) -> None:
        rows: list[Row] = []
        row_slices: dict[asyncio.Future[Predictions], slice] = {}
        while self._queue and (not rows or len(rows) + len(self._queue[0][0]) <= self._batch_size):
            request_rows, future = self._queue.popleft()
            row_slices[future] = slice(len(rows), len(rows) + len(request_rows))
            rows += request_rows
        start_time = time.monotonic()
        try:
            predictions = await asyncio.wrap_future(self._executor.submit(self._predict, rows))
        except Exception as error:
            for future in row_slices:
                future.set_exception(error)
        else:
            for future, row_slice in row_slices.items():
                future.set_result(_slice_predictions(predictions, row_slice))
        self._pending_row_count -= len(rows)
        duration = time.monotonic() - start_time
        self._delay_seconds = min(_BATCH_DELAY_FRACTION * duration, _MAX_BATCH_DELAY_SECONDS)


def _slice_predictions(predictions: Predictions, rows: slice) -> Predictions:
    probabilities, statuses, depths = predictions.probabilities, predictions.statuses, predictions.depths
    return Predictions(predictions.rule, probabilities[rows], statuses[rows], depths[rows])
