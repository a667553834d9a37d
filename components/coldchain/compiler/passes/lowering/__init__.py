"""Rewrites that turn a frozen graph into what a target accepts. Each target lists its own, and runs them on a copy.

`prepare` comes first. After it a graph has no control inputs, and all its loops and branches are functions.
"""
