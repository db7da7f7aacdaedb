"""The suites for early answers and growing input."""

import os
import shutil
import statistics
import subprocess
import time
from collections import Counter
from itertools import islice

from joins import sum_of_lines, table
from measure import ENVIRONMENT, Figure, compare, mapfold, run, show

import mapfold as mf

SEEDS = 100
_TIMES_SETTLE = 2.1  # Seconds. A file that changed more recently is compared by its checksum.


def snapshots(options):
    output, firsts = options.output, []
    plain = mapfold("revenue", table(options, "lineitem"), output, "--split-size", "2MB", "--workers", 2)

    def watched():
        started = time.perf_counter()
        command = [*map(str, plain), "--snapshots"]
        with subprocess.Popen(command, env=ENVIRONMENT, stderr=subprocess.PIPE) as process:
            times = [time.perf_counter() - started for line in process.stderr if line.startswith(b"Snapshot of")]
        if process.returncode or not times:
            raise SystemExit(f"{command} failed, or showed no snapshot")
        firsts.append((times[0], len(times)))
        return Figure(time.perf_counter() - started, 0)

    figures = compare({"plain": plain, "--snapshots": watched}, output, options.rounds, sum_of_lines)
    show("a fold over 363 splits", figures, "plain")
    first, count = (statistics.median(column) for column in zip(*firsts, strict=True))
    print(f"\nThe first of {count:g} snapshots: {first:.2f} s, {first / figures['plain'].seconds:.0%} of the plain job")


def intervals(options):
    """Of each seeded run, the first snapshot that has intervals, which is the one with the least to go on."""
    items = mf.read_text(table(options, "lineitem", 0.02)).map(lambda line: line.split("|"))
    prices = items.map(lambda fields: (fields[14], float(fields[5])))
    folds = {"Sum": prices.fold(mf.Sum()), "Count": prices.fold(mf.Count()), "Mean": prices.fold(mf.Mean())}
    with mf.Engine(workers=2):
        truths = {name: dict(fold) for name, fold in folds.items()}
    given, covering = Counter(), Counter()
    for seed in range(SEEDS):
        name = list(folds)[seed % len(folds)]
        with mf.Engine(workers=2, split_size="32KB", seed=seed):
            for snapshot in folds[name].snapshots():
                if found := {key: guess for key, guess in snapshot.estimates.items() if guess.low is not None}:
                    given[name] += len(found)
                    covering[name] += sum(low <= truths[name][key] <= high for key, (_, low, high) in found.items())
                    break
    print(f"\n95% intervals in {SEEDS} seeded runs\n\n| | Intervals | That hold the truth |\n|---|---:|---:|")
    for name, count in given.items():
        print(f"| {name} | {count} | {covering[name] / count:.1%} |")


def incremental(options):
    items, output, folder = table(options, "lineitem"), options.output, options.work / "growing"
    state, saved = options.work / "state", options.work / "saved-state"
    with items.open("rb") as file:
        more = b"".join(islice(file, 60_000))
    job = mapfold("revenue", folder, output, "--workers", 2)
    update = [*job, "--incremental", "--state", state]

    def from_saved_state():
        shutil.rmtree(state)
        shutil.copytree(saved, state)
        os.sync()  # Or the update's first fsync would pay for the copy.
        return run(update)

    for title, name in (("in a new file", "more.tbl"), ("appended", items.name)):
        _remove(folder, state, saved, output)
        folder.mkdir()
        shutil.copy(items, folder)
        time.sleep(_TIMES_SETTLE)
        first = run(update)
        shutil.copytree(state, saved)
        with (folder / name).open("ab") as file:
            file.write(more)
        figures = compare({"full run": job, "--incremental": from_saved_state}, output, options.rounds, sum_of_lines)
        show(f"1% more input, {title}", figures | {"the first --incremental": first}, "full run")
    _remove(folder, state, saved)


def _remove(*folders):
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
