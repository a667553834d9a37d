"""Training code to copy from."""
