"""The verdict, plots, tables, diffs and the report."""
