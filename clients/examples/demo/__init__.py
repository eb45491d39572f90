"""An in-memory server with generated traffic for the dashboard: `python -m clients.examples.demo`."""
