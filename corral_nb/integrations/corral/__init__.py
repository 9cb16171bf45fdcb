"""Corral's client, suites, runner, reports and server."""
