"""A cube in DuckDB, on two threads: duckdb_cube.py INPUT OUTPUT DIMS MEASURES MIN_COUNT"""

import sys
from pathlib import Path

import duckdb

path, output, dims, measures, minimum = sys.argv[1:]
having = f"having count(*) >= {minimum}" if int(minimum) > 1 else ""
Path(output).mkdir()
duckdb.sql("set threads=2; set memory_limit='12GB'; set enable_progress_bar=false")
cells = duckdb.sql(f"select {dims}, grouping({dims}), {measures} from '{path}' group by cube({dims}) {having}")
cells.write_parquet(f"{output}/part-00000.parquet")
