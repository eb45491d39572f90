"""Why a partition cannot serve a request. Clients see each of these as `unavailable`."""

from collections.abc import Awaitable, Callable, Iterable

from footfall_protocol.errors import ErrorCode, FootfallError, RefusedError
from footfall_server.engine.callbacks import log_internal_error

ATTEMPTS_MAX = 10  # of a request whose counter changes while its partitions answer


class UnavailableError(FootfallError):
    def __init__(self, message: str) -> None:
        super().__init__(ErrorCode.UNAVAILABLE, message)


class StoreFullError(UnavailableError):
    def __init__(self, stream: str, cause: str) -> None:
        super().__init__(
            f"JetStream has no space for stream {stream} ({cause}); raise the account's max_file and max_file_store"
        )


class DataLossError(UnavailableError):
    """NATS lacks data that it acknowledged. With `is_replica_incomplete`, this replica lacks it too."""

    def __init__(self, message: str, *, is_replica_incomplete: bool = False) -> None:
        super().__init__(message)
        self.is_replica_incomplete = is_replica_incomplete


class DivergenceError(DataLossError):
    """The stream does not continue a history that a node has read. Only recovery clears this."""


class ChecksumMismatchError(DivergenceError):
    """This replica has read another message than a publisher did, at the same position."""


def make_changed_counter_error(counter: str) -> UnavailableError:
    return UnavailableError(
        f"counter {counter!r} was altered or dropped during {ATTEMPTS_MAX} attempts; try again"
    )


async def capture_result(operation: Callable[[], Awaitable[object]]) -> object:
    """Returns the result of `operation`, or its exception as a FootfallError."""
    try:
        return await operation()
    except FootfallError as error:
        return error
    except Exception:
        return log_internal_error()


def raise_if_unavailable(results: Iterable[object]) -> None:
    for result in results:
        if isinstance(result, FootfallError) and not isinstance(result, RefusedError):
            raise result
