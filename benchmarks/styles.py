"""Twelve jobs in twelve styles of Python, compiled and not. None is written to suit the compiler."""

import hashlib

from everyday import chosen_jobs, mapfold_contenders
from everyday_data import ensure_input
from measure import compare, parts, show

INPUTS = {
    "chain": "clicks.txt",
    "invoices": "orders.csv",
    "visits": "clicks.txt",
    "flatten": "events.jsonl",
    "refunds": "orders.csv",
    "scrub": "prose.txt",
    "sessions": "weblog.log",
    "postings": "documents.jsonl",
    "followers": "prose.txt",
    "distances": "clicks.txt",
    "validate": "weblog.log",
    "baskets": "orders.parquet",
}


def styles(options):
    for job in chosen_jobs(INPUTS, options):
        contenders = mapfold_contenders(f"styles/{job}", ensure_input(options.work, INPUTS[job]), [], options)
        show(job, compare(contenders, options.output, options.rounds, _digest), "mapfold")


def _digest(output, name):
    """Of the lines in any order. A CSV header counts once, since releases may differ in the number of parts."""
    headers, lines = set(), []
    for part in parts(output):
        with part.open("rb") as file:
            if part.suffix == ".csv":
                headers.add(file.readline())
            lines += file
    if not lines:
        raise SystemExit(f"{name}: the output is empty")
    return hashlib.sha1(b"".join(sorted([*headers, *lines]))).hexdigest()
