"""`/metrics`. Labels never hold a key or an id, and hold tag values only for `metric_tags`."""
