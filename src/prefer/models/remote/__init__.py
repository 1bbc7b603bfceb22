"""Models that are reached over HTTP. A provider SDK is imported only for the first call."""
