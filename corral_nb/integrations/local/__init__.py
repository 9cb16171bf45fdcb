"""The embedded models: download, conversion and serving."""
