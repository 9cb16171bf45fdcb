"""Tools, their docstrings and levels, rendering and lint."""
