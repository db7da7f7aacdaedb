"""python duckdb_query.py QUERY NAME=PATH...: prints DuckDB's answer as CSV."""

import csv
import sys

import duckdb

query, *tables = sys.argv[1:]
connection = duckdb.connect(config={"threads": 2, "autoinstall_known_extensions": False})
connection.execute("SET enable_progress_bar = false")
for name, _, path in (table.partition("=") for table in tables):
    connection.execute(f"CREATE VIEW {name} AS FROM '{path}'")
result = connection.sql(query)
csv.writer(sys.stdout).writerows([result.columns, *result.fetchall()])
