"""Batch prediction over files: streamed, resumable, and optionally on Ray."""

from prefer.batch.job import Job, JobResult
from prefer.batch.runner import check_job_output, run_job

__all__ = ["Job", "JobResult", "check_job_output", "run_job"]
