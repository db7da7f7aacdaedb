"""Promise 1: the records and their order follow from the input and the options alone."""

import math
import os
import random
import subprocess
import sys
from fractions import Fraction

import pytest

import mapfold as mf

RECORD_COUNTERS = [
    "map.records_in",
    "map.records_out",
    "reduce.groups",
    "reduce.records_out",
    "output.records",
    "words",
]


def words(line):
    for place, word in enumerate(line.split()):
        mf.counter("words").add()
        yield word, place


def add(key, values):
    yield key, sum(values)


def gather(key, values):
    yield key, list(values)


PIPELINES = {
    "combiner": lambda pairs: pairs.reduce(add, combiner=add),
    "secondary sort": lambda pairs: pairs.reduce(gather, sort_values=lambda place: place % 3),
    "fold": lambda pairs: pairs.map(lambda pair: (pair[0], 1 / (pair[1] + 3))).fold(mf.Mean()),
    "total sort": lambda pairs: pairs.sort(lambda pair: len(pair[0]), reverse=True),
    "union": lambda pairs: pairs.fold(mf.Count()).union(pairs).reduce(gather),
}


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_parts_and_counts_equal_those_of_an_inline_run_that_spills(make_engine, backend, tmp_path, pipeline):
    draw = random.Random(0)
    lines = [" ".join(f"w{int(draw.paretovariate(0.3)) % 5000}é" for _ in range(10)) for _ in range(600)]
    (tmp_path / "input.txt").write_text("\n".join(lines), "utf-8")
    dataset = PIPELINES[pipeline](mf.read_text(tmp_path / "input.txt").flat_map(words))

    def run(name, **options):
        with make_engine(**options, split_size="20KB", partitions=3):
            counters = dataset.write_text(tmp_path / name).counters
        return {part.name: part.read_bytes() for part in (tmp_path / name).iterdir()}, counters

    parts, counters = run("found", **backend)
    expected_parts, expected = run("expected", backend="inline", memory="32KB")
    assert parts == expected_parts
    assert [counters[name] for name in RECORD_COUNTERS] == [expected[name] for name in RECORD_COUNTERS]
    assert expected["shuffle.spills"] > counters["shuffle.spills"]
    assert all(parts[f"part-0000{number}"] for number in range(3))


def test_a_float_sum_is_exact(make_engine, backend):
    values = [1e100, 0.1, 1.0, -1e100, 0.2, math.pi]
    with make_engine(**backend, split_size=32):
        found = mf.from_items([("key", value) for value in values]).fold(mf.Sum()).collect()
    assert found == [("key", float(sum(map(Fraction, values))))]


def test_random_numbers_follow_from_the_seed_and_the_task(make_engine, backend):
    def draws(seed, **options):
        with make_engine(**options, seed=seed):
            return mf.from_items(range(2)).map(lambda _: (random.random(), mf.context().seed)).collect()

    found = draws(7, **backend)
    assert found == draws(7, backend="inline") != draws(8, backend="inline")
    assert found[0] != found[1]


def test_workers_share_one_string_hash(engine, backend):
    if backend["backend"] == "inline":
        expected = hash("text")
    else:
        command = [sys.executable, "-c", "print(hash('text'))"]
        expected = int(subprocess.check_output(command, env={**os.environ, "PYTHONHASHSEED": "0"}))
    assert mf.from_items(["text"] * 3).map(hash).collect() == [expected] * 3
