"""Moving an alias through its gates, and the signed log that records each move."""
