"""Files: finding and reading inputs, scratch space, and committing outputs."""
