"""The four kinds of counter. Nothing here uses trio, a disk or a clock: time is always an argument."""
