"""Choosing rows to label: the most informative ones, or a uniform random sample."""

from prefer.review.selection import ReviewCandidate, review
from prefer.review.sheets import is_random_sample, write_sample_sheet

__all__ = ["ReviewCandidate", "is_random_sample", "review", "write_sample_sheet"]
