"""The baselines of the paper, implemented from their published descriptions."""
