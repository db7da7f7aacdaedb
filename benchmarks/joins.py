"""The suites for joins and the planner, on TPC-H."""

import subprocess
import sys
from itertools import product
from pathlib import Path

from measure import JOBS, compare, mapfold, show


def table(options, name, scale=1):
    path = options.work / f"tpch-{scale}" / f"{name}.tbl"
    if not path.exists():
        generator = Path(sys.executable).with_name("tpchgen-cli")
        choices = ["--scale-factor", str(scale), "--tables", name, "--output-dir", path.parent]
        subprocess.run([generator, "tbl", *choices], check=True)
    return path


def sum_of_lines(output, name):
    """The same for the same lines in the same folders, in any order. It holds within this process only."""
    total = 0
    for part in Path(output).rglob("part-*"):
        with part.open("rb") as file:
            total += hash(part.parent) * sum(map(hash, file))
    return total


def join(options):
    items, orders, output = table(options, "lineitem"), table(options, "orders"), options.output
    contenders = {"mapfold": mapfold("sales", items, output, "--orders", orders, "--workers", 2)}
    if "pyspark" in options.peers:
        contenders["pyspark"] = [sys.executable, JOBS / "plan_peers.py", "pyspark_join", items, orders, output]
    show("lineitem joined to orders", compare(contenders, output, options.rounds, sum_of_lines), "mapfold")


def broadcast(options):
    items, parts, output = table(options, "lineitem"), table(options, "part"), options.output
    for library, (title, word) in product((False, True), (("the green parts", "green"), ("all parts", ""))):
        given = "--parts", parts, "--word", word, "--library" if library else "--no-library", "--workers", 2
        contenders = {
            strategy: mapfold("named_items", items, output, *given, "--strategy", strategy)
            for strategy in ("broadcast", "repartition")
        }
        if not library:
            matching = "--no-matching" if word else "--matching"
            contenders["floor"] = mapfold("named_items_floor", items, output, matching, "--workers", 2)
        figures = compare(contenders, output, options.rounds, sum_of_lines)
        show(
            f"lineitem joined to {title}, keyed by {'a library mapper' if library else 'a lambda'}",
            figures,
            "broadcast",
        )


def hot_key(options):
    items, orders, output = table(options, "lineitem"), table(options, "orders"), options.output
    given = "--orders", orders, "--strategy", "repartition", "--workers", 2
    contenders = {
        "even keys": mapfold("sales", items, output, *given, "--no-hot"),
        "half on one key": mapfold("sales", items, output, *given, "--hot"),
        "the same, not spread": mapfold("sales", items, output, *given, "--hot", "--rules-off", "spread-hot-keys"),
    }
    sums = {}

    def agrees(output, name):
        found = sum_of_lines(output, name)
        return sums.setdefault(name == "even keys", found) == found

    show("lineitem joined to orders, with a hot key", compare(contenders, output, options.rounds, agrees), "even keys")


def rules(options):
    items, output = table(options, "lineitem", 0.25), options.output
    contenders = {
        "rules on": mapfold("four_reports", items, output, "--workers", 2),
        "rules off": mapfold("four_reports", items, output, "--workers", 2, "--rules-off", "all"),
    }
    show("four outputs from one input", compare(contenders, output, options.rounds, sum_of_lines), "rules on")
