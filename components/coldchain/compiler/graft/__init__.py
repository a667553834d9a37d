"""Adding pre- and post-processing to a frozen model."""
