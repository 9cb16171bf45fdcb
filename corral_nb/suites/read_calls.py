"""Moved to targets.py."""

from corral_nb.suites.targets import read_calls

__all__ = ["read_calls"]
