"""Tasks, suites, a trial's session, scorers and task files."""
