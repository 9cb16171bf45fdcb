"""Tasks from an agent's logs."""
