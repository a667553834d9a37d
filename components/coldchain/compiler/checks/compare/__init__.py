"""Running a variant on the probes, and judging its outputs against the source's."""
