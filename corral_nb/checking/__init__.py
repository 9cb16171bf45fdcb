"""The check that guards an edit of documentation in CI."""
