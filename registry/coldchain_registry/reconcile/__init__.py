"""Bringing exports and aliases in step with the source models that a policy watches."""
