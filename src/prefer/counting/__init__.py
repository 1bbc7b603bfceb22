"""Class counts, corrected for the classifier's errors by a random sample of checked rows."""

from prefer.counting.api import count
from prefer.counting.results import ClassCount, Counts

__all__ = ["ClassCount", "Counts", "count"]
