"""Signing a bundle, storing it and registering it, and reading it back."""
