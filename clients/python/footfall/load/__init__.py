"""The load test behind `footfall load`."""
