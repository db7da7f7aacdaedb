"""The peers for joins and loops, on two cores: python plan_peers.py PEER INPUT... OUTPUT_DIR."""

import operator
import os
import sys
from pathlib import Path

CORES, ROUNDS, DAMPING = 2, 10, 0.85


def spark_context():
    from pyspark import SparkConf, SparkContext

    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", SPARK_LOCAL_HOSTNAME="localhost", PYSPARK_PYTHON=sys.executable)
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
    conf = SparkConf().setAll([("spark.ui.enabled", "false"), ("spark.driver.memory", "4g")])
    conf.setAll([("spark.python.worker.memory", "4g"), ("spark.ui.showConsoleProgress", "false")])
    return SparkContext(f"local[{CORES}]", conf=conf)


def pyspark_join(items, orders, out):
    import tpch

    context = spark_context()
    joined = context.textFile(items).map(tpch.item_by_order).join(context.textFile(orders).map(tpch.order_by_key))
    joined.map(tpch.sale).saveAsTextFile(out)


def pyspark_pagerank(edges, out):
    """Links and ranks are cached and share a partitioner, so that a round shuffles only the combined shares."""
    from mapfold.jobs.pagerank import shares

    def both_nodes(line):
        source, target = map(int, line.split())
        return (source, target), (target, None)

    context = spark_context()
    grouped = context.textFile(edges).flatMap(both_nodes).groupByKey(CORES)
    links = grouped.mapValues(lambda targets: list(set(targets) - {None})).cache()
    nodes = links.count()
    dead_ends = context.broadcast(set(links.filter(lambda pair: not pair[1]).keys().collect()))
    ranks = links.mapValues(lambda _: 1 / nodes)
    for _ in range(ROUNDS):
        stranded = ranks.cache().filter(lambda pair: pair[0] in dead_ends.value).values().sum()
        base = (1 - DAMPING + DAMPING * stranded) / nodes
        received = links.join(ranks, CORES).flatMap(shares).reduceByKey(operator.add, CORES)
        ranks = received.mapValues(lambda total, base=base: base + DAMPING * total)
    ranks.map(lambda pair: f"{pair[0]}\t{pair[1]}").saveAsTextFile(out)


def numpy_pagerank(edges, out):
    """In one process and in memory, for edges that do not repeat."""
    import numpy as np

    names, places = np.unique(np.loadtxt(edges, dtype=np.int64).ravel(), return_inverse=True)
    sources, targets, nodes = places[::2], places[1::2], len(names)
    degrees, ranks = np.bincount(sources, minlength=nodes), np.full(nodes, 1 / nodes)
    for _ in range(ROUNDS):
        base = (1 - DAMPING + DAMPING * ranks[degrees == 0].sum()) / nodes
        ranks = base + DAMPING * np.bincount(targets, (ranks / np.maximum(degrees, 1))[sources], nodes)
    os.mkdir(out)
    lines = (f"{name}\t{rank}\n" for name, rank in zip(names.tolist(), ranks.tolist(), strict=True))
    Path(out, "part-0").write_text("".join(lines))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
