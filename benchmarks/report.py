"""Prints figures as a Markdown table, and draws ratios as an SVG chart."""

import math
from html import escape


def format_quantity(value, unit):
    scales = {
        "/s": [(1e6, "M/s"), (1e3, "k/s"), (1, "/s")],
        "s": [(1, " s"), (1e-3, " ms"), (1e-6, " µs")],
        "B": [(1e9, " GB"), (1e6, " MB"), (1e3, " kB"), (1, " B")],
        "x": [(1, "x")],
    }[unit]
    size, suffix = next((scale for scale in scales if value >= scale[0]), scales[-1])
    scaled = value / size
    return f"{scaled:,.0f}{suffix}" if scaled >= 100 else f"{scaled:.3g}{suffix}"


def format_result(ratio, target):
    return (
        "" if target is None else f"{format_quantity(target, 'x')} {'met' if ratio >= target else 'MISSED'}"
    )


def format_comparison(rate, peer_rate, target):
    rates = f"{format_quantity(rate, '/s')} to {format_quantity(peer_rate, '/s')}"
    result = f" ({format_result(rate / peer_rate, target)})" if target else ""
    return f"{rates}, {format_quantity(rate / peer_rate, 'x')}{result}"


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells):
    print_row(*cells)
    print("|" + "---|" * len(cells))


def draw_chart(ratios):
    """Bars on a logarithmic scale, from (label, how many times better Footfall is)."""
    left, decade, step, top = 400, 78, 21, 44
    low, high = -2, 4
    width, height = left + decade * (high - low) + 30, top + step * len(ratios) + 10

    def get_x(ratio):
        return left + decade * (min(max(math.log10(ratio), low), high) - low)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" '
        f'font-size="12" fill="#222"><rect width="100%" height="100%" fill="#fff"/>'
        f'<text x="{get_x(1)}" y="14" text-anchor="middle">'
        "Times better than the better of Redis and Valkey</text>"
    ]
    for power in range(low, high + 1):
        at, colour = get_x(10**power), "#222" if power == 0 else "#ddd"
        parts.append(f'<text x="{at}" y="34" text-anchor="middle" fill="#666">{10**power:,g}x</text>')
        parts.append(f'<path d="M{at} {top - 4}V{height - 8}" stroke="{colour}"/>')
    for index, (label, ratio) in enumerate(ratios):
        y, (start, end) = top + step * index, sorted((get_x(1), get_x(ratio)))
        parts.append(
            f'<text x="{left - 10}" y="{y + 12}" text-anchor="end">{escape(label.replace("`", ""))}</text>'
        )
        colour = "#1f7a63" if ratio >= 1 else "#c2571a"
        parts.append(
            f'<rect x="{start:.1f}" y="{y + 1}" width="{end - start:.1f}" height="14" fill="{colour}"/>'
        )
        parts.append(f'<text x="{end + 4:.1f}" y="{y + 12}">{format_quantity(ratio, "x")}</text>')
    return "\n".join(parts) + "\n</svg>\n"
