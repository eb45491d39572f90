"""Several machines: partitions whose journals are replicated NATS JetStream streams."""
