"""The study file and the records that it holds."""
