"""The graph that freezing, passes and targets work on, and the few operations that they all need."""
