"""Loads log files into a counter.

`sources` exposes a file as an SQL table, the parsers and `row_validation` turn its rows into events,
`event_table` sorts them, `settings_inference` sizes a counter for them and `uploader` sends them. `features`
sends them in place of `uploader` when each row's statistics are requested.
"""
