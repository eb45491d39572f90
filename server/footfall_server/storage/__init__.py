"""The journal and snapshots of one machine, in SQLite."""
