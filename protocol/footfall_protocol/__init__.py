"""Footfall's wire protocol, without I/O. SPEC.md describes it for other languages."""

__version__ = "0.1.0"

PROTOCOL_VERSION = 1
DEFAULT_PORT = 7440
