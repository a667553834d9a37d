"""One file for each format, which runs it in its own runtime: named arrays in, named arrays out.

Each has a function that takes the model's file, the contract as signature.json holds it, and options: `threads`, and
the `properties` and `shapes` of a variant's settings. It returns a context manager that gives a `Runner`.
The check and `load` use these through `variants.py`.

They are also joined with `pyfunc.py` and the files that it imports into the one-file MLflow loader that bundles carry.
So they import nothing else of Coldchain, import their runtime only when called, and share one set of global names.
"""
