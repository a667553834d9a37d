"""The inputs of the check: the user's samples, and those that are made up from the graph."""
