"""Models, the backends that reach them, and their faults."""
