"""One module for each saved format: it recognises the format, runs it, and hands over its graph."""
