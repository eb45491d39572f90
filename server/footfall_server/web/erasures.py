"""Versions for cached results, so that they do not outlive a `forget` or a `drop`."""

from collections.abc import Hashable

from footfall_server.engine.backend import Backend


def get_counts_version(backend: Backend) -> Hashable:
    """Changes with each erasure in a partition that `backend` holds. A `drop` reaches every partition."""
    return tuple((state.clear_count, state.erased_position) for state in backend.get_local_states())


def get_ids_version(backend: Backend) -> Hashable:
    """For a result that contains keys, tag values or items.

    A node gets no notice of a `forget` in a partition that it does not hold, so there no two versions are equal.
    """
    holds_all = all(partition["held"] for partition in backend.get_metrics().get("partitions", []))
    return get_counts_version(backend) if holds_all else object()
