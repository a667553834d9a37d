"""One file for each format, which runs it in its own runtime: named arrays in, named arrays out."""
