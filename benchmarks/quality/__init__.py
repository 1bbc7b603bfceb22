"""The quality benchmark: every method on the same rows of the same datasets."""
