"""Prediction on Ray Data. Ray schedules and retries chunks, whose predictions go into the checkpoints.

The output is then written from the checkpoints in input order, so the order of completion does not matter.
"""

import json
import logging
import os
import pickle
import sys
from collections.abc import Generator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from typing import Any

import numpy as np

from prefer.batch.checkpoints import CheckpointStore
from prefer.batch.job import Job, JobResult, read_chunks
from prefer.classifier.predictor import Predictions, Predictor
from prefer.core.errors import PreferError
from prefer.core.results import Usage
from prefer.models import Models
from prefer.models.config import RuntimeConfig


def predict_on_ray(job: Job, predictor: Predictor, store: CheckpointStore, result: JobResult) -> None:
    """Predict every pending row of the job on Ray workers, and save the predictions in ``store``."""
    progress = predictor.models.progress
    progress.start_activity("Starting Ray")
    with redirect_stdout(sys.stderr), connect_to_ray() as ray:  # Ray prints its warnings to stdout
        references, row_count = _put_chunks(ray, job, predictor.batch_size, store, result)
        if not references:
            return
        allocator, dataset = _build_dataset(ray, job, predictor.models, references)
        progress.start_activity("Labelling rows", row_count)
        try:
            for item in dataset.iter_rows():
                outcome, failure_detail = pickle.loads(item["payload"])
                result.failure_detail = failure_detail or result.failure_detail
                if isinstance(outcome, PreferError):
                    store.recover_predictions(bytes.fromhex(item["key"]), outcome)
                else:
                    store.save_predictions(bytes.fromhex(item["key"]), outcome)
                    progress.advance_steps(len(outcome))
        except ray.exceptions.RayError as error:
            raise PreferError(
                f"Ray could not finish: {str(error).strip().splitlines()[-1]} Check that every node has "
                "prefer and enough memory, then run the same command again."
            ) from None
        finally:
            result.usage = ray.get(allocator.get_usage.remote())


def _put_chunks(
    ray: Any, job: Job, chunk_size: int, store: CheckpointStore, result: JobResult
) -> tuple[list[Any], int]:
    """Put each chunk's pending rows in Ray's object store. Return the references and the row count."""
    import pyarrow

    references, row_count = [], 0
    with job.open_input() as source:
        for chunk in read_chunks(source, chunk_size):
            key = store.compute_key(chunk)
            rows = store.select_pending_rows(key, chunk)
            result.resumed_count += len(chunk.rows) - len(rows)
            if rows:
                references.append(ray.put(pyarrow.table({"key": [key.hex()], "rows": [json.dumps(rows)]})))
                row_count += len(rows)
    return references, row_count


def _build_dataset(ray: Any, job: Job, models: Models, references: list[Any]) -> tuple[Any, Any]:
    """Return the budget allocator, an actor on this node, and the lazy dataset of predictions."""
    is_local = any(not models.get_capabilities(spec.name).is_remote for spec in job.classifier.model_specs)
    resources = ray.cluster_resources()
    uses_gpu = is_local and job.connection.device != "cpu" and bool(resources.get("GPU"))
    worker_count = max(min(int(resources.get("GPU" if uses_gpu else "CPU", 1)), len(references)), 1)
    driver_node = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    allocator_class = ray.remote(BudgetAllocator).options(num_cpus=0, label_selector=driver_node)
    allocator = allocator_class.remote(job.connection, worker_count)
    return allocator, ray.data.from_arrow_refs(references).map_batches(
        Worker,
        fn_constructor_args=(job, allocator),
        batch_size=1,
        compute=ray.data.ActorPoolStrategy(size=worker_count),
        num_cpus=1,
        num_gpus=int(uses_gpu),
    )


class Worker:
    """Predicts chunks. It keeps its models open, unless a budget gives each chunk a new allocation."""

    def __init__(self, job: Job, allocator: Any) -> None:
        self._job, self._allocator = job, allocator
        self._models: Models | None = None

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        import ray

        key, rows = str(batch["key"][0]), [tuple(row) for row in json.loads(batch["rows"][0])]
        config = ray.get(self._allocator.allocate_budget.remote(key))
        if self._models is None or config.max_calls is not None or config.max_cost is not None:
            if self._models is not None:
                self._models.close()
            self._models = Models(config)
        models, initial_usage = self._models, self._models.usage
        outcome: Predictions | PreferError
        try:
            outcome = Predictor(self._job.classifier, models).predict(rows)
        except PreferError as error:
            outcome = error
        usage = models.usage - initial_usage
        ray.get(self._allocator.release_budget.remote(key, usage, models.calls_left, models.cost_left))
        payload = pickle.dumps((outcome, models.get_last_failure_detail()))
        return {"key": [key], "payload": np.array([payload], dtype=object)}


class BudgetAllocator:
    """Divides one run's budget among workers. A dead worker's allocation counts as spent."""

    def __init__(self, config: RuntimeConfig, worker_count: int) -> None:
        self._remaining, self._worker_count = config, worker_count
        self._active_keys: set[str] = set()
        self._usage = Usage()

    def allocate_budget(self, key: str) -> RuntimeConfig:
        """Allocate an equal part of the remaining budget to an attempt at the chunk ``key``."""
        self._active_keys.discard(key)
        remaining, idle_count = self._remaining, max(self._worker_count - len(self._active_keys), 1)
        concurrency = remaining.max_concurrency
        allocation = replace(
            remaining,
            max_calls=remaining.max_calls and -(-remaining.max_calls // idle_count),
            max_cost=remaining.max_cost and remaining.max_cost / idle_count,
            max_concurrency=concurrency and max(concurrency // self._worker_count, 1),
        )
        self._adjust_remaining(-(allocation.max_calls or 0), -(allocation.max_cost or 0.0))
        self._active_keys.add(key)
        return allocation

    def release_budget(
        self, key: str, usage: Usage, unused_calls: int | None, unused_cost: float | None
    ) -> None:
        """Record an attempt's ``usage``, and take back the unused part of its allocation."""
        self._usage += usage
        self._active_keys.discard(key)
        self._adjust_remaining(unused_calls or 0, unused_cost or 0.0)

    def get_usage(self) -> Usage:
        """Return the total usage of the finished attempts."""
        return self._usage

    def _adjust_remaining(self, call_count: int, cost: float) -> None:
        max_calls, max_cost = self._remaining.max_calls, self._remaining.max_cost
        self._remaining = replace(
            self._remaining,
            max_calls=None if max_calls is None else max(max_calls + call_count, 0),
            max_cost=None if max_cost is None else max(max_cost + cost, 0.0),
        )


@contextmanager
def connect_to_ray() -> Generator[Any]:
    """Join the cluster at ``RAY_ADDRESS``, or start one on loopback that contacts no other address."""
    address = os.environ.get("RAY_ADDRESS") or "local"
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
    local_options: dict[str, Any] = {}
    if address == "local":
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # keeps Ray on loopback on every platform
        # With an explicit TPU count, Ray does not query the cloud metadata service about TPUs.
        local_options = {"include_dashboard": False, "resources": {"TPU": 0}}
    import ray
    import ray.data
    from ray._private import services

    # Ray starts its API server even without the dashboard, and that server's UsageStatsHead queries the cloud
    # metadata service before it checks whether usage statistics are enabled. No setting prevents that.
    start_api_server, services.start_api_server = services.start_api_server, _skip_api_server
    try:
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **local_options)
        except Exception as error:  # Ray raises the base class
            raise PreferError(f"Ray did not start: {error} Check RAY_ADDRESS, or try again.") from None
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        ray.data.DataContext.get_current().enable_progress_bars = False
        yield ray
    finally:
        services.start_api_server = start_api_server
        ray.shutdown()


def _skip_api_server(*args: Any, **kwargs: Any) -> tuple[None, None]:
    return None, None
