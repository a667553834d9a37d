"""Ending trust in a key: reading statements, deciding what one says, and listing keys."""
