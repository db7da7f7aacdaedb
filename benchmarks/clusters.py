"""The suites for Ray and Spark. Jobs are timed inside a driver that is connected to a running cluster."""

import os
import statistics
import sys
import time
from contextlib import contextmanager
from functools import partial
from importlib import import_module

import psutil
from measure import JOBS, Figure, compare, digest_for, show

import mapfold as mf
from mapfold.cli.job_file import JobFile

sys.path.insert(0, str(JOBS))


def timed(function, *arguments):
    started = time.perf_counter()
    function(*arguments)
    return Figure(time.perf_counter() - started, 0)


def write(engine, workload, path, output):
    job = JobFile(str(JOBS / f"{workload}.py"))
    # Entered twice, the engine stays open after the inner block.
    with engine:
        return timed(lambda: job.build(mf.read_text(path), {}).write_text(output))


@contextmanager
def ray_engine():
    with mf.Engine(backend="ray") as engine:
        mf.from_items(range(8)).count()
        yield engine


@contextmanager
def spark_context():
    from pyspark import SparkConf, SparkContext

    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", SPARK_LOCAL_HOSTNAME="localhost", PYSPARK_PYTHON=sys.executable)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    settings = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false", "spark.log.level": "ERROR"}
    settings |= {"spark.executor.memory": "4g", "spark.python.worker.memory": "4g"}
    with SparkContext("local-cluster[2,1,4096]", conf=SparkConf().setAll(settings.items())) as context:
        context.addPyFile(str(JOBS / "udf.py"))
        context.addPyFile(str(JOBS / "peers.py"))
        context.parallelize(range(8), 8).count()
        yield context


def on_ray(options):
    with ray_engine() as ray, mf.Engine(workers=2) as local:
        for workload in options.workloads:
            task = (workload, options.work / f"{workload}.txt", options.output)
            contenders = {"local": partial(write, local, *task), "ray": partial(write, ray, *task)}
            show(workload, compare(contenders, options.output, options.rounds, digest_for(workload)), "local")


def on_spark(options):
    with spark_context() as context, mf.Engine(backend="spark") as engine:
        for workload in options.workloads:
            task = (workload, str(options.work / f"{workload}.txt"), str(options.output))
            contenders = {
                "mapfold on Spark": partial(write, engine, *task),
                "PySpark": partial(timed, import_module("peers").on_spark, context, *task),
            }
            figures = compare(contenders, options.output, options.rounds, digest_for(workload))
            show(workload, figures, "mapfold on Spark")


def costs(options):
    """What an empty task and a near-empty block cost, and how the driver's memory grows with the shuffle."""
    print("\n| Backend | Task, core-ms | Block, core-ms | Driver MB at 100, 200 and 400 squared |\n|---|---:|---:|---|")
    _costs("local", options.rounds)
    with ray_engine():
        _costs("ray", options.rounds)
    with spark_context():
        _costs("spark", options.rounds)


def _costs(name, rounds):
    def tasks(count):
        return mf.from_items(range(count))

    def shuffle(side):
        pairs = tasks(side).flat_map(lambda item: [(key, item) for key in range(side)])
        groups = pairs.reduce(
            lambda key, items: [sum(1 for _ in items)], partitioner=lambda key, _: key, partitions=side
        )
        sizes = [0]
        with mf.Engine(**options, progress=lambda _: sizes.append(psutil.Process().memory_info().rss)):
            figure = timed(groups.count)
        return figure._replace(peak=max(sizes))

    options = {"backend": name, "split_size": 1}
    with mf.Engine(**options):
        task = statistics.median(timed(tasks(200).count).seconds for _ in range(rounds)) * 2 / 200
    figures = {side: shuffle(side) for side in (100, 200, 400)}
    block = (figures[400].seconds * 2 - 800 * task) / 400**2
    sizes = ", ".join(f"{figure.peak / 2**20:.0f}" for figure in figures.values())
    print(f"| {name} | {task * 1000:.1f} | {block * 1000:.3f} | {sizes} |", flush=True)
