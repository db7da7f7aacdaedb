"""Everyday jobs in plain Python, compiled and not, beside DuckDB, Polars and PySpark."""

import runpy
import sys

from everyday_data import ensure_input
from measure import JOBS, compare, digest_in_any_order, mapfold, show

INPUTS = {
    "weblog": "weblog.log",
    "orders": "orders.csv",
    "events": "events.jsonl",
    "bigrams": "prose.txt",
    "segments": "orders.csv",
    "quality": "documents.jsonl",
    "foreign": "prose.txt",
}
IN_SQL = {"weblog", "orders", "events", "bigrams", "segments"}
PEER_JOBS = {"duckdb": IN_SQL, "polars": IN_SQL, "pyspark": INPUTS.keys()}


def everyday(options):
    for job in chosen_jobs(INPUTS, options):
        path, output = ensure_input(options.work, INPUTS[job]), options.output
        more = ["--customers", ensure_input(options.work, "customers.tsv")] if job == "segments" else []
        contenders = mapfold_contenders(f"everyday/{job}", path, more, options)
        for name in options.everyday_peers:
            if job in PEER_JOBS.get(name, ()):
                task = _query(job, path.parent) if name == "duckdb" else job
                contenders[name] = [sys.executable, JOBS / "everyday_peers.py", name, task, path, output]
        show(job, compare(contenders, output, options.rounds, digest_in_any_order), "mapfold")


def chosen_jobs(jobs, options):
    return [job for job in jobs if not options.jobs or job in options.jobs]


def mapfold_contenders(job, path, more, options):
    command = mapfold(job, path, options.output, "--workers", 2, *more)
    contenders = {"mapfold": command, "--no-compile": [*command, "--no-compile"]}
    if options.earlier:
        contenders["earlier release"] = [options.earlier, *command[1:]]
    return contenders


def _query(job, folder):
    """Read here, so that DuckDB's time does not include the job's imports."""
    return runpy.run_path(str(JOBS / "everyday" / f"{job}.py"))["SQL"].replace("DIR", str(folder))
