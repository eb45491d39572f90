"""The error that stops a replay."""


class ReplayError(Exception):
    """The files cannot be loaded with the given options, or the features cannot be written."""
