"""Read tools from Python and JSON files, without running them."""
