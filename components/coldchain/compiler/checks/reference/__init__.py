"""The source's outputs on the probes, and how closely each must be matched."""
