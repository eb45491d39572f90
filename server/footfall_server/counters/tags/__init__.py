"""Tags: keys that are the canonical JSON of a combination of names and values."""
