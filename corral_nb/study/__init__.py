"""Planning, running and replaying trials."""
