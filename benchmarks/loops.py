"""The suites for loops."""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from measure import JOBS, MAPFOLD, Figure, compare, mapfold, parts, run, show

NODES, EDGES, ROUNDS = 500_000, 5_000_000, 10


def pagerank(options):
    edges, output, report = _edges(options), options.output, options.work / "report.json"
    contenders = {
        "one loop": [*_loop(edges, output), "--report", report],
        "ten jobs": partial(_separate_jobs, edges, output, saves_links=False),
        "ten jobs, after one that saves the links": partial(_separate_jobs, edges, output, saves_links=True),
    }
    nodes = _compare_ranks(contenders, options)
    counters = json.loads(report.read_text())["counters"]
    read = counters["map.records_in"]
    # A round shuffles a share for each link and each node, and each task's total for the nodes without links.
    rest = counters["shuffle.records"] - ROUNDS * (read + nodes)
    print(f"\nThe loop read {read:,} edges. Beside the shares, it shuffled {rest:,} records; an edge makes two.")


def pagerank_peers(options):
    edges, output = _edges(options), options.output
    contenders = {"one loop": _loop(edges, output)}
    for name in ["numpy", *{"pyspark"}.intersection(options.peers)]:
        contenders[name] = [sys.executable, JOBS / "plan_peers.py", f"{name}_pagerank", edges, output]
    _compare_ranks(contenders, options)


def empty_rounds(options):
    path, output, many = options.work / "one-line.txt", options.output, 201
    path.write_text("rounds\n")
    contenders = {count: mapfold("empty_rounds", path, output, "--rounds", count) for count in (1, many)}

    def is_right(output, count):
        if "".join(part.read_text() for part in parts(output)) != f"rounds\t{count}\n":
            raise SystemExit(f"{count} rounds: the result is wrong")

    figures = compare(contenders, output, options.rounds, is_right)
    print(f"\nAn empty round: {(figures[many].seconds - figures[1].seconds) / (many - 1) * 1000:.1f} ms")


def _loop(edges, output):
    return [MAPFOLD, "run", "pagerank", edges, "-o", output, "--tolerance", 0, "--max-rounds", ROUNDS, "--workers", 2]


def _compare_ranks(contenders, options):
    """Gives the number of nodes."""
    tables = []

    def agrees(output, name):
        table = np.concatenate([np.loadtxt(part, ndmin=2) for part in parts(output)])
        tables.append(table[table[:, 0].argsort()])
        return tables[0].shape == table.shape and np.allclose(tables[0], tables[-1], rtol=1e-9, atol=0)

    show("ten rounds of PageRank", compare(contenders, options.output, options.rounds, agrees), "one loop")
    return len(tables[0])


def _separate_jobs(edges, output, saves_links):
    figures, more = [], []
    with tempfile.TemporaryDirectory(dir=output.parent) as folder:
        if saves_links:
            figures.append(run(mapfold("pagerank_round", edges, Path(folder, "links"), "--links", "--workers", 2)))
            edges, more = Path(folder, "links"), ["--from-links"]
        before = []
        for ranks in [*(Path(folder, str(number)) for number in range(1, ROUNDS)), output]:
            figures.append(run(mapfold("pagerank_round", edges, ranks, *before, *more, "--workers", 2)))
            before = ["--ranks", ranks]
    return Figure(sum(figure.seconds for figure in figures), max(figure.peak for figure in figures))


def _edges(options):
    """Distinct edges in random order. A few nodes have many links, and more so inwards."""
    if (path := options.work / "edges.txt").exists():
        return path
    generator = np.random.default_rng(5)
    sources, targets = (
        generator.permutation(NODES)[(NODES * generator.random(EDGES + EDGES // 50) ** skew).astype(int)]
        for skew in (2, 3)
    )
    codes = generator.permutation(np.unique(sources * NODES + targets))[:EDGES]
    with path.open("w") as file:
        file.writelines(f"{code // NODES}\t{code % NODES}\n" for code in codes.tolist())
    return path
