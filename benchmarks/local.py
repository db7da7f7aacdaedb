"""The suites for one machine."""

import os
import subprocess
from functools import partial

import numpy as np
from measure import MAPFOLD, compare, digest_for, digest_in_any_order, digest_in_order, mapfold, parts, peer, run, show

CANNOT = {("gnu_sort", "words"), ("gnu_sort", "clicks"), ("dask", "records"), ("mrjob", "records")}
# By workload: the input, the bundled job with its options, and the peers.
BUNDLED = {
    "words": ("words", ["wordcount"], ["duckdb"]),
    "records": ("records", ["sort"], ["duckdb", "gnu_sort"]),
    "by_time": ("clicks", ["sort", "--field", 2, "--numeric"], ["duckdb", "gnu_sort"]),
    "matches": ("words", ["grep", "--pattern", "water"], ["duckdb", "gnu_grep"]),
}


def speed(options):
    for workload in options.workloads:
        path, output = options.work / f"{workload}.txt", options.output
        contenders = {"mapfold": mapfold(workload, path, output, "--workers", 2)}
        for name in options.peers:
            if (name, workload) not in CANNOT and name != "polars":
                contenders[name] = peer(name, workload, path, output)
        show(workload, compare(contenders, output, options.rounds, digest_for(workload)), "mapfold")


def bundled(options):
    for workload, (source, (job, *more), peers) in BUNDLED.items():
        if source not in options.workloads:
            continue
        path, output = options.work / f"{source}.txt", options.output
        contenders = {"mapfold": [MAPFOLD, "run", job, path, "-o", output, "--quiet", "--workers", 2, *more]}
        contenders |= {name: peer(name, workload, path, output) for name in peers}
        digest = digest_in_any_order if job == "wordcount" else digest_in_order
        title = " ".join(map(str, [job, path.name, *more]))
        show(title, compare(contenders, output, options.rounds, digest), "mapfold")


def startup(options):
    path, output = options.work / "small.txt", options.output
    with (options.work / "words.txt").open("rb") as file:
        path.write_bytes(file.read(2000) + b"\n")
    contenders = {"mapfold": mapfold("words", path, output), "by_hand": peer("by_hand", "words", path, output)}
    show("2 kB word count", compare(contenders, output, 5 * options.rounds, digest_in_any_order), "mapfold")


def scaling(options):
    for workload in options.workloads:
        path, output = options.work / f"{workload}.txt", options.output
        contenders = {f"--workers {count}": mapfold(workload, path, output, "--workers", count) for count in (2, 1)}
        show(workload, compare(contenders, output, options.rounds, digest_for(workload)), "--workers 2")


def memory(options):
    small, large, output = options.work / "records.txt", options.work / "records-5GB.txt", options.output
    if not large.exists():
        _write_records(large, 50_000_000)
    limits = ("--workers", 2, "--memory", "256MB")
    inputs = {"500 MB sort": small, "5 GB sort": large}
    sums = {name: _sum_of_lines([path]) for name, path in inputs.items()}

    def check(output, name):
        if name not in inputs:
            return _require("".join(part.read_text() for part in parts(output)) == "key\t50000000\n", name)
        in_order = subprocess.run(
            f"cat '{output}'/part-* | cut -c1-10 | sort -c", shell=True, env=os.environ | {"LC_ALL": "C"}
        )
        return _require(in_order.returncode == 0 and _sum_of_lines(parts(output)) == sums[name], name)

    contenders = {name: mapfold("records", path, output, *limits) for name, path in inputs.items()}
    contenders["one key, 50 million values"] = mapfold("hot_key", small, output, *limits)
    show("--memory 256MB", compare(contenders, output, options.rounds, check), "500 MB sort")
    large.unlink()


def faults(options):
    path, output, flag = options.work / "words.txt", options.output, options.work / "fault-struck"

    def with_fault(fault, *more):
        flag.unlink(missing_ok=True)
        figure = run(mapfold("faulty_words", path, output, "--workers", 2, f"-Dfault={fault}", f"-Dflag={flag}", *more))
        _require(flag.exists(), fault)
        return figure

    contenders = {
        "clean": partial(with_fault, "none"),
        "one worker killed": partial(with_fault, "kill", "-Dafter=0.15"),
        "one task stalled, --speculate": partial(with_fault, "stall", "--speculate"),
    }
    show("words, with faults", compare(contenders, output, 2 * options.rounds + 1, digest_in_any_order), "clean")


def _write_records(path, count, batch=1_000_000):
    generator = np.random.default_rng(3)
    with path.open("wb") as file:
        for _ in range(count // batch):
            table = generator.integers(48, 123, (batch, 100), dtype=np.uint8)
            table[:, 99] = ord("\n")
            table.tofile(file)


def _sum_of_lines(paths):
    """A checksum of 100-byte lines that does not depend on their order."""
    weights = np.random.default_rng(4).integers(1, 2**32, 25, dtype=np.uint32) | 1
    total = 0
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(10_000_000):
                hashes = (np.frombuffer(block, np.uint32).reshape(-1, 25) @ weights).astype(np.uint64)
                total += int((hashes * hashes).sum())
    return total % 2**64


def _require(condition, name):
    if not condition:
        raise SystemExit(f"{name}: the result is wrong")
