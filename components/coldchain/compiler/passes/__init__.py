"""Graph rewrites, one to a file. A pass changes a graph in place and returns whether it changed anything."""
