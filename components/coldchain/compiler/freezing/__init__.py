"""Turning a source's graph into one with no variable, no table, no file path and no set-up call."""
