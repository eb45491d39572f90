"""The ids that a load test sends, drawn and encoded before the clock starts."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from footfall._encoding.msgpack_format import encode_array_header
from footfall._encoding.numpy_columns import encode_array
from footfall.load.config import LoadConfig
from footfall_protocol.framing import wrap_packed
from footfall_protocol.ids import Id

_EVENTS_MIN, _EVENTS_USUAL_MAX = 100_000, 3_000_000
_ENCODE_EVENTS = 50_000
_HEX = np.array([ord(digit) for digit in "0123456789abcdef"], np.uint32)
_HEAD_BYTES = 5  # of an encoded array, and of each string in it


class IdBatchSource:
    """Batches of user numbers that are returned in order, cyclically."""

    def __init__(self, config: LoadConfig) -> None:
        self._config = config
        event_count = max(config.users, min(3 * config.users, _EVENTS_USUAL_MAX), _EVENTS_MIN)
        self._batch_count = -(-event_count // config.batch)
        self._numbers = _draw_user_numbers(config, self._batch_count * config.batch)
        self._encoded = bytearray()
        sizes = []
        for start in range(0, len(self._numbers), _ENCODE_EVENTS):
            ids = self._generate_ids(self._numbers[start : start + _ENCODE_EVENTS])
            self._encoded += encode_array(ids)[_HEAD_BYTES:]
            sizes.append(np.full(len(ids), 9) if config.ids == "int" else np.char.str_len(ids) + _HEAD_BYTES)
        batch_sizes = np.concatenate(sizes).reshape(self._batch_count, -1).sum(axis=1)
        self._offsets = np.concatenate(([0], batch_sizes.cumsum())).data
        self._header = encode_array_header(config.batch)
        self.sent_batch_count = 0

    def get_next_batch(self) -> object:
        """Returns the next batch, as a packed column."""
        index = self.sent_batch_count % self._batch_count
        self.sent_batch_count += 1
        return wrap_packed(self._header + self._encoded[self._offsets[index] : self._offsets[index + 1]])

    def count_events_by_user(self) -> NDArray[np.int64]:
        """Returns how often each user number has been sent."""
        rounds, remainder = divmod(self.sent_batch_count, self._batch_count)
        counts_per_round = np.bincount(self._numbers, minlength=self._config.users)
        counts_in_last_round = np.bincount(
            self._numbers[: remainder * self._config.batch], minlength=self._config.users
        )
        return rounds * counts_per_round + counts_in_last_round

    def list_ids(self, numbers: NDArray[Any]) -> list[Id]:
        ids: list[Id] = self._generate_ids(numbers).tolist()
        return ids

    def _generate_ids(self, numbers: NDArray[Any]) -> NDArray[Any]:
        # Multiplying by an odd number permutes 32 bits, so ids look random and never collide.
        multipliers = np.arange(1, 11, 2, dtype=np.uint32) * np.uint32(0x9E3779B1)
        words = numbers.astype(np.uint32)[:, None] * multipliers
        if self._config.ids == "int":
            return words[:, 0].astype(np.int64)
        octets = words.view(np.uint8)
        text = _HEX[np.dstack((octets >> 4, octets & 15)).reshape(len(numbers), -1)]
        if self._config.ids == "uuid":
            text = np.insert(text[:, :32], [8, 12, 16, 20], ord("-"), axis=1)
        else:
            text[np.arange(text.shape[1]) >= 8 + words[:, 1:2] % 33] = 0
        return np.ascontiguousarray(text).view(f"U{text.shape[1]}").ravel()


def _draw_user_numbers(config: LoadConfig, event_count: int) -> NDArray[np.int32]:
    random = np.random.default_rng(config.seed)
    if not config.skew:
        return random.permutation(np.arange(event_count, dtype=np.int32) % config.users)
    weights = np.arange(1, config.users + 1, dtype=float) ** -config.skew
    numbers = np.repeat(
        np.arange(config.users, dtype=np.int32), random.multinomial(event_count, weights / weights.sum())
    )
    return random.permutation(numbers)
