"""The agent's loop: it talks with a model and calls tools."""
