"""The HTTP port: dashboard, metrics, probes and the JSON API."""
