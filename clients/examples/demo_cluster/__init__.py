"""A local cluster with generated traffic: `python -m clients.examples.demo_cluster`."""
