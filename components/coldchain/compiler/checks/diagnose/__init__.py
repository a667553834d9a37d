"""Finding where a fault is, and what the check did not reach."""
