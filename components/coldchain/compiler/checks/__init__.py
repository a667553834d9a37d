"""Does a variant compute what its source does? Probes, reference outputs and the verdict."""
