"""Hands every pair of a SequenceFile to Python, on two cores: python sequencefile_totals.py ENGINE INPUT OUTPUT_DIR."""

import os
import sys
from pathlib import Path


def totals(pairs):
    count = size = 0
    for key, value in pairs:
        count += 1
        size += len(key) + len(value)
    yield count, size


def on_mapfold(path):
    import mapfold as mf

    with mf.Engine(workers=2):
        return mf.read_sequencefile(path).map_partitions(totals).collect()


def on_pyspark(path):
    from pyspark import SparkConf, SparkContext

    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    conf = SparkConf().setAll([("spark.ui.enabled", "false"), ("spark.driver.memory", "4g")])
    conf.set("spark.ui.showConsoleProgress", "false")
    return SparkContext("local[2]", conf=conf).sequenceFile(path).mapPartitions(totals).collect()


if __name__ == "__main__":
    engine, path, output = sys.argv[1:]
    counts, sizes = zip(*{"mapfold": on_mapfold, "pyspark": on_pyspark}[engine](path), strict=True)
    Path(output).mkdir()
    Path(output, "part-0").write_text(f"{sum(counts)}\t{sum(sizes)}\n")
