"""The server's counters for use inside a process."""
