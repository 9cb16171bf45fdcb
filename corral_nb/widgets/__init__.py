"""The notebook's views. Anything a click does, one line of Python does."""
