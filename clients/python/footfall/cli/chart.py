"""A series as a bar chart of block characters."""

from collections.abc import Callable, Sequence

_ROW_COUNT = 10
_BLOCK_CHARACTERS = " ▁▂▃▄▅▆▇█"
_BAR_COLUMNS_MAX = 8


def render_chart(
    points: Sequence[tuple[float, int]], column_count: int, format_time: Callable[[float], str]
) -> str:
    peak_time, peak = max(points, key=lambda point: point[1])
    margin = len(f"{peak:,}")
    counts = _resample_counts([count for _, count in points], max(column_count - margin - 2, 10))
    heights = [-(-count * _ROW_COUNT * 8 // max(peak, 1)) for count in counts]  # rounded up, so 1 is visible
    lines = []
    for row in reversed(range(_ROW_COUNT)):
        axis = f"{peak:,} ┤" if row == _ROW_COUNT - 1 else f"{'':{margin}} │"
        lines.append(
            axis + "".join(_BLOCK_CHARACTERS[min(max(height - 8 * row, 0), 8)] for height in heights).rstrip()
        )
    first, last = format_time(points[0][0]), format_time(points[-1][0])
    lines.append(f"{0:>{margin}} └{'─' * len(counts)}")
    lines.append(f"{'':{margin}}  {first} {last:>{max(len(counts) - len(first) - 1, 0)}}")
    lines.append(f"peak {peak:,} at {format_time(peak_time)}")
    return "\n".join(lines)


def _resample_counts(counts: list[int], column_count: int) -> list[int]:
    """Returns one count per column: the maximum of its points, which preserves peaks."""
    if len(counts) <= column_count:
        return [count for count in counts for _ in range(min(column_count // len(counts), _BAR_COLUMNS_MAX))]
    return [
        max(counts[index * len(counts) // column_count : (index + 1) * len(counts) // column_count])
        for index in range(column_count)
    ]
