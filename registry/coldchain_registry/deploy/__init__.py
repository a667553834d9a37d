"""Writing exports where model servers poll for them, and the store's record of what was written."""
