"""Parquet files, through pyarrow, which is imported on first use."""
