"""Corral's client, suites, runner and server, and Promptulate's agent."""
