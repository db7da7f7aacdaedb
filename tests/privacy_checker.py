"""The privacy models straight from their definitions, and random tables. It shares no code with mapfold."""

import csv
import math
import random
import re
from collections import Counter, defaultdict
from fractions import Fraction
from itertools import accumulate
from pathlib import Path

QUASI = ["age", "zip", "job"]
JOBS = ["nurse", "clerk, senior", "smith", "cook", "pilot", "judge", "missing"]


def people(count, seed, first=0):
    draw = random.Random(seed)
    return [
        {
            "id": f"p{number:06}",
            "age": "" if draw.random() < 0.03 else str(int(draw.triangular(18, 90, 30))),
            "zip": f"0{draw.choice('123')}{draw.randrange(12):03}",
            "job": draw.choices([*JOBS, ""], [30, 20, 10, 5, 2, 1, 1, 2])[0],
            "illness": draw.choices(["flu", "gout", "asthma", "none"], [4, 2, 1, 5])[0],
            "income": str(draw.choice([9, 10, 20, 35, 100])),
            "note": f"private {number}",
        }
        for number in range(first, first + count)
    ]


def save(path, rows, separator=","):
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=separator)
        writer.writeheader()
        writer.writerows(rows)
    return path


def load(folder, separator=","):
    rows = []
    for part in sorted(Path(folder).glob("part-*")):
        with open(part, newline="", encoding="utf-8") as file:
            rows += csv.DictReader(file, delimiter=separator)
    return rows


def classes(rows, quasi):
    found = defaultdict(list)
    for row in rows:
        found[tuple(row[name] for name in quasi)].append(row)
    return found


def entropy(values):
    return -sum(n / len(values) * math.log(n / len(values)) for n in Counter(values).values())


def distance(values, whole):
    own, overall = Counter(values), Counter(whole)
    is_ordered = all(value.isdigit() for value in own | overall)
    names = sorted(own | overall, key=int if is_ordered else str)
    gaps = [Fraction(own[name], len(values)) - Fraction(overall[name], len(whole)) for name in names]
    return sum(map(abs, accumulate(gaps))) / max(len(names) - 1, 1) if is_ordered else sum(map(abs, gaps)) / 2


def faults(rows, original, *, quasi, k, sensitive=(), l=2, entropy_l=None, recursive=None, t=None, **_):
    """The names of the models that some class fails."""
    found = set()
    for members in classes(rows, quasi).values():
        verdicts = [("k", len(members) >= k)]
        for name in sensitive:
            values = [row[name] for row in members]
            counts = sorted(Counter(values).values(), reverse=True)
            verdicts += [
                ("l", len(counts) >= l),
                ("entropy", entropy_l is None or entropy(values) >= math.log(entropy_l) - 1e-9),
                ("recursive", recursive is None or counts[0] < recursive[0] * sum(counts[recursive[1] - 1 :])),
                ("t", t is None or distance(values, [row[name] for row in original]) <= t + 1e-9),
            ]
        found |= {name for name, passes in verdicts if not passes}
    return found


def covers(label, value):
    """Whether a generated label is true of a raw value."""
    if label in ("*", value):
        return True
    if label.startswith("{"):
        written = "missing" if not value else f'"{value}"' if value == "missing" or "," in value else value
        return written in re.findall(r'"[^"]*"|[^, {}][^,{}]*', label)
    if not value:
        return label.endswith(" or missing")
    label = label.removesuffix(" or missing")
    if ends := re.fullmatch(r"\[(\d+), (\d+)\]", label):
        return int(ends[1]) <= int(value) <= int(ends[2])
    return label == value or (label.endswith("*") and value.startswith(label[:-1]))


def check_release(released, rows, whole=None, **options):
    """The release keeps `id`, so that each row can be compared with its source."""
    assert faults(released, whole or rows, **options) == set()
    source = {row["id"]: row for row in rows}
    assert len({row["id"] for row in released}) == len(released) >= len(rows) * (1 - options.get("suppress", 0))
    for row in released:
        assert all(covers(row[name], source[row["id"]][name]) for name in options["quasi"]), row
        assert all(row[name] == source[row["id"]][name] for name in options.get("sensitive", ()))
