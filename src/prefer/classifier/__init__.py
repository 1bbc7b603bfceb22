"""A fitted classifier: its stages, feature extractors, predictor and file format."""
