"""Run an everyday job on a peer, on two cores: python everyday_peers.py PEER JOB INPUT OUTPUT_DIR.

DuckDB takes its query in place of the job's name.
"""

import importlib
import os
import sys
from pathlib import Path

CORES = 2
JOBS = Path(__file__).with_name("everyday")


def duckdb(query, path, out):
    import duckdb

    os.mkdir(out)
    duckdb.sql(f"set threads={CORES}; set enable_progress_bar=false")
    duckdb.sql(f"copy ({query}) to '{out}/part-0' (header false, delimiter '\t', quote '')")


def polars(job, path, out):
    os.environ["POLARS_MAX_THREADS"] = str(CORES)
    import everyday_polars

    os.mkdir(out)
    frame = getattr(everyday_polars, job)(Path(path))
    frame.sink_csv(f"{out}/part-0", separator="\t", include_header=False, quote_style="never")


def pyspark(name, path, out):
    """The job's own functions, on RDDs."""
    from pyspark import SparkConf, SparkContext

    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", SPARK_LOCAL_HOSTNAME="localhost")
    os.environ.update(PYSPARK_PYTHON=sys.executable, PYTHONPATH=str(JOBS))
    sys.path.insert(0, str(JOBS))
    conf = SparkConf().setAll([("spark.ui.enabled", "false"), ("spark.driver.memory", "4g")])
    conf.setAll([("spark.python.worker.memory", "4g"), ("spark.ui.showConsoleProgress", "false")])
    context = SparkContext(f"local[{CORES}]", conf=conf)
    records = _read_records(context, path)
    if name == "segments":
        results = _segments(records, context.textFile(str(Path(path).with_name("customers.tsv"))))
    else:
        results = _map_and_reduce(records, importlib.import_module(name))
    results.map(lambda fields: "\t".join(map(str, fields))).saveAsTextFile(out)


def _read_records(context, path):
    import csv
    import json

    lines = context.textFile(path)
    if path.endswith(".csv"):
        with open(path, encoding="utf-8") as file:
            header = file.readline().rstrip("\n")
        rows = lines.filter(lambda line: line != header)
        return rows.mapPartitions(lambda part: csv.DictReader(part, header.split(",")))
    return lines.map(json.loads) if path.endswith(".jsonl") else lines


def _map_and_reduce(records, job):
    pairs, reducer = records.flatMap(job.mapper), job.reducer
    if not hasattr(job, "combiner"):
        return pairs.groupByKey().flatMap(lambda group: reducer(*group))
    # Spark combines two values at a time. A sum is given as a Spark user would give it, without a generator.
    add = (lambda a, b: (a[0] + b[0], a[1] + b[1])) if job.__name__ == "orders" else (lambda a, b: a + b)
    return pairs.reduceByKey(add).flatMap(lambda pair: reducer(pair[0], [pair[1]]))


def _segments(orders, customers):
    segments = customers.map(lambda line: line.split("\t")).map(lambda f: (int(f[0]), f[1]))
    sales = orders.map(lambda row: (int(row["customer"]), int(row["quantity"])))
    return sales.join(segments).map(lambda pair: (pair[1][1], pair[1][0])).reduceByKey(lambda a, b: a + b)


if __name__ == "__main__":
    {"duckdb": duckdb, "polars": polars, "pyspark": pyspark}[sys.argv[1]](*sys.argv[2:])
