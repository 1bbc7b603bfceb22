"""Other few-shot tools, run from their own packages."""
