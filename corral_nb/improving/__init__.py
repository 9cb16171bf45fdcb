"""Drafting, rewriting and patching documentation."""
