import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.classifiers import LABELS, build_student_classifier

from prefer.classifier.predictor import Predictor
from prefer.models import Models
from prefer.server.batcher import Batcher, QueueFullError


def test_submit_rows_batches_waiting_requests_and_bounds_queue():
    predictor, batch_sizes, is_released = (
        Predictor(build_student_classifier(), Models()),
        [],
        threading.Event(),
    )

    def predict_when_released(rows):
        batch_sizes.append(len(rows))
        is_released.wait(30)
        return predictor.predict(rows)

    async def submit_requests():
        batcher = Batcher(predict_when_released, batch_size=4, max_queue=7, worker_count=1)
        tasks = [asyncio.create_task(batcher.submit_rows([("billing",)]))]
        while not batch_sizes:
            await asyncio.sleep(0.001)
        tasks += [asyncio.create_task(batcher.submit_rows([(label,)] * 2)) for label in LABELS]
        await asyncio.sleep(0)
        with pytest.raises(QueueFullError):
            await batcher.submit_rows([("billing",)])
        is_released.set()
        results = [*await asyncio.gather(*tasks), await batcher.submit_rows([("account",)] * 9)]
        await batcher.close()
        return [predictions.labels for predictions in results]

    with ThreadPoolExecutor(1) as executor:  # Playwright may hold this thread's event loop
        labels = executor.submit(asyncio.run, submit_requests()).result()
    assert labels == [["billing"], *([label] * 2 for label in LABELS), ["account"] * 9]
    assert batch_sizes == [1, 4, 2, 9]
