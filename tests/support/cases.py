"""Expected counts, for both the embedded counters and the server."""

# The window, the events' times, and the count at each `now`.
SLIDING = [
    (60, [0, 30, 70, 120], {120: 2}),
    (100, [0, 1, 2, 3, 4], {4: 5}),
    (0, [10, 11], {11: 1}),
    (10, [0, 20, 25], {20: 1, 25: 2}),
    (60, [100], {50: 0, 100: 1}),
]
