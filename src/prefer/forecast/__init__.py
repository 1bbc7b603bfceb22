"""Cost estimates for dry runs, computed without a model call."""
