"""Several databases as one table."""
