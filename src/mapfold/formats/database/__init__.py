"""Tables of SQLite, PostgreSQL and DuckDB databases, as input and output."""
