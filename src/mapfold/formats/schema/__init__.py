"""Column types for typed outputs: declared or inferred, and checked for each record. None of it needs pyarrow."""
