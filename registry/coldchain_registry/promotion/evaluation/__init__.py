"""Judging exports on labelled data: what to measure, the figures that come back, and the gate that reads them."""
