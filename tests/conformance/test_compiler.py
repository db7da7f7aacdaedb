"""Promise 9: compiled or not, a function means what it means in CPython."""

import json
import os
from collections import Counter

import pytest
from compiled_calls import function_from

import mapfold as mf

# No worker has this file.
SOURCE = """\
def clean(word):
    return word.strip(".,").lower()

def mapper(line):
    for word in map(clean, line.split()):
        yield word, 10 // len(word)

def reducer(word, sizes):
    yield word, sum(sizes)
"""
LINES = ["The cat, the hat.", "Über den Fluß"] * 50


@pytest.mark.skipif("MAPFOLD_NO_COMPILE" in os.environ, reason="the compiler is off")
def test_functions_are_compiled_wherever_the_tasks_run(make_engine, backend, tmp_path):
    mapper, reducer = (function_from(SOURCE, name, __name__="__main__") for name in ("mapper", "reducer"))
    expected = Counter()
    for word, size in (pair for line in LINES for pair in mapper(line)):
        expected[word] += size
    with make_engine(**backend, report=tmp_path / "report.json"):
        assert dict(mf.from_items(LINES).flat_map(mapper).reduce(reducer, reducer)) == expected
    stages = json.loads((tmp_path / "report.json").read_text())["stages"]
    found = [sorted(tuple(each.values()) for each in stage["functions"]) for stage in stages]
    assert found == [[("mapper", None, {}), ("reducer", None, {})], [("reducer", None, {})]]


def test_a_failure_reads_the_same_compiled_or_not(make_engine, backend):
    job, messages = mf.from_items(["a b", "c . d"]).flat_map(function_from(SOURCE, "mapper", __name__="__main__")), []
    for compile in (True, False):
        with make_engine(**backend, compile=compile), pytest.raises(mf.JobError, match="line 6, in mapper") as caught:
            job.collect()
        messages.append([line for line in str(caught.value).splitlines() if "kept" not in line])
    assert messages[0] == messages[1]
