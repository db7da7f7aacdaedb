"""The oracle's own tests: a comparison with CPython means little unless its programs are repeatable and run deep."""

import warnings
from collections import Counter

import pytest
from compiled_calls import disagreement
from random_programs import observe, program

SEEDS = range(400)
PRELUDE = "LOG = []\nRECORDS = [1]\ndef main(record):\n    "


def in_cpython(source):
    return observe(source, "<random>", lambda main: main)


def test_a_seed_gives_one_program_with_one_transcript():
    for seed in SEEDS:
        assert program(seed) == program(seed)
        assert in_cpython(program(seed)) == in_cpython(program(seed)), seed


def test_programs_compile_without_syntax_warnings():
    with warnings.catch_warnings(action="ignore"):
        warnings.simplefilter("error", SyntaxWarning)
        for seed in SEEDS:
            compile(program(seed), f"<seed {seed}>", "exec")


def test_most_records_finish_and_many_fail():
    entries = Counter(entry[0] for seed in SEEDS for entry in in_cpython(program(seed)))
    assert 0.55 < entries["end"] / (entries["end"] + entries["error"]) < 0.8


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("yield 1", "yield True"),
        ("yield 0.0", "yield -0.0"),
        ("yield {1: 0, 2: 0}", "yield {2: 0, 1: 0}"),
        ("yield [[]] * 2", "yield [[], []]"),
        ("x = []; yield x; x.append(1)", "yield [1]"),
        ("print(1); yield", "yield; print(1)"),
        ("raise KeyError", "pass\n    raise KeyError"),
        ("raise KeyError", "raise KeyError from ValueError"),
        ("global n; n = 1; yield", "global n; n = 2; yield"),
    ],
)
def test_transcripts_tell_near_misses_apart(one, other):
    assert in_cpython(PRELUDE + one) != in_cpython(PRELUDE + other)


@pytest.mark.parametrize("first", range(0, 1200, 300))
def test_compiled_programs_do_what_cpython_does(first):
    results = {seed: disagreement(seed) for seed in range(first, first + 300)}
    assert {seed: difference for seed, (difference, _) in results.items() if difference} == {}
    assert sum(was_compiled for _, was_compiled in results.values()) > 270
