"""A user's own agent: the address that it calls, and its trial."""
