"""Compiled `json`, `orjson` and `csv` calls, and JSON Lines rows, against CPython.

MAPFOLD_FUZZ_SEEDS makes the run longer.
"""

import csv
import datetime as dt
import functools
import json
import os
import random
from collections import Counter, OrderedDict, namedtuple
from decimal import Decimal
from pathlib import Path

import orjson
import pytest
from helpers import json_texts
from helpers.compiled_calls import CompiledCall, interpreted

import mapfold as mf

SEEDS = range(int(os.environ.get("MAPFOLD_FUZZ_SEEDS", "2")))
Point = namedtuple("Point", "x y")
ODD_VALUES = [
    *({1: 2, "1": 3}, {None: 0, True: 1, 2.5: 2}, {10: 0, 9: 1}, {(1,): 2}, {1e20: None}, {"é": 1, "z": 2, "😀": 3}),
    *(Point(1, None), Counter("abb"), OrderedDict(b=1), {1}, b"x", Decimal("1.50"), "\ud800", 2**70, 1e15, 1e16, 1e-5),
    *(dt.date(999, 1, 2), dt.datetime(2024, 1, 2, 3, 4, 5, 6), dt.datetime(2024, 1, 2, tzinfo=dt.UTC)),
    *(float("nan"), float("inf"), "".join(map(chr, range(0x100))), (), {}, object),
]


def outcome(call, record):
    made = []
    try:
        for item in call(record):
            made.append(repr(item))
    except Exception as error:
        made.append((type(error), str(error)))
    return made


def assert_same(function, records, collects_always=False):
    compiled, plain = CompiledCall(function, collects_always=collects_always), interpreted(function)
    assert compiled.refusal is None
    for record in records:
        assert outcome(compiled, record) == outcome(plain, record), record
    return compiled.python_calls


def loads(text):
    yield json.loads(text)


def loads_bytes(text):
    yield json.loads(text.encode())


def loads_by_orjson(text):
    yield orjson.loads(text)


def loads_a_part(text):
    yield json.loads((text + '5]}"e')[: len(text)])


def loads_and_keeps(text):
    kept = []
    for _ in range(3):
        kept.append(json.loads(text))
    yield kept


LOADERS = [loads, loads_bytes, loads_by_orjson, loads_a_part, loads_and_keeps]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("function", LOADERS)
def test_loading_any_text(function, seed):
    rng = random.Random(seed)
    assert_same(function, [json_texts.doubtful(rng) for _ in range(1000)], function is loads_and_keeps)


@pytest.mark.parametrize("function", [loads, loads_by_orjson])
def test_loading_what_is_not_plain_text(function):
    texts = [" \r\n[1]\n", "", "\ufeff1", '"\ud800"', "[" * 40 + "]" * 40, None, bytearray(b"1")]
    encoded = ['["é"]'.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "latin-1")]
    assert_same(function, [*texts, *encoded, b"1\0", b'"\xed\xa0\x80"'])


def dumps(value):
    yield json.dumps(value)
    yield json.dumps([value], ensure_ascii=False, separators=(",", ":"))
    yield json.dumps({"b": value, "a": (1, 2.5)}, sort_keys=True, default=str)


def dumps_unboxed(text):
    yield from dumps(json.loads(text))


def dumps_oddly(value):
    yield json.dumps(value, separators=["·", " = "], ensure_ascii=0)
    yield json.dumps(value, indent=1)
    yield json.dumps(value, False)


@pytest.mark.parametrize("seed", SEEDS)
def test_dumping_any_data(seed):
    rng = random.Random(seed)
    texts = [json_texts.valid(rng) for _ in range(500)]
    assert_same(dumps_unboxed, texts)
    assert_same(dumps, map(json.loads, texts))


@pytest.mark.parametrize("function", [dumps, dumps_oddly])
def test_dumping_odd_values(function):
    cycle = []
    cycle.append(cycle)
    assert_same(function, [*ODD_VALUES, cycle])


def test_a_replaced_function_or_encoder_is_obeyed(monkeypatch):
    monkeypatch.setattr(json, "loads", functools.wraps(json.loads)(lambda text: "replaced"))
    monkeypatch.setattr(json, "_default_encoder", json.JSONEncoder(indent=2))
    assert_same(dumps_unboxed, ["1"])
    assert_same(dumps, [[1]])


def first_row(lines):
    yield next(csv.reader([lines[0]]))


def rows_of_a_display(lines):
    for row in csv.reader([lines[0], lines[-1]], delimiter=";", quotechar='"'):
        yield len(row), row


def rows_of_anything(lines):
    yield list(csv.reader(lines))
    yield next(csv.reader(iter(lines), delimiter=" "), None)


def rows_in_other_dialects(lines):
    yield list(csv.reader(lines, skipinitialspace=True))
    yield list(csv.reader(lines, "excel-tab"))
    yield list(csv.reader(lines, delimiter="ab"))


READERS = [first_row, rows_of_a_display, rows_of_anything, rows_in_other_dialects]


def csv_line(rng):
    fields = ["", "a", "é😀", "x" * 20, '""', '"a,b; c"', '"say ""é"""', '5"', " "]
    damage = ['"', '"', "\n", "\r", "\0", "\ud800", "\\", ","]
    line = rng.choice(",,; ").join(rng.choices(fields, k=rng.choice([0, 1, 2, 5, 20])))
    at = rng.randint(0, len(line))
    middle = rng.choice(damage) if rng.random() < 0.3 else ""
    return line[:at] + middle + line[at:] + rng.choice(["", "", "\n", "\r\n", "\n\r"])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("function", READERS)
def test_reading_any_csv(function, seed):
    rng = random.Random(seed)
    assert_same(function, [[csv_line(rng) for _ in range(rng.randint(1, 4))] for _ in range(1000)])


@pytest.mark.parametrize("function", READERS)
def test_reading_what_is_not_lines(function):
    assert_same(function, [[], 5, "a,b", [b"a"], [None], ["a", 1], ['"a', 1], {"a,b": 1}])


def test_the_field_size_limit_holds_from_when_it_is_set():
    def read_within(limit):
        before = csv.field_size_limit(limit)
        try:
            yield next(csv.reader(['abc,"é""é"']))
        finally:
            csv.field_size_limit(before)

    assert_same(read_within, [9, 2, 3, 9, 0])


@pytest.mark.parametrize(
    ("function", "record"),
    [
        *((function, '{"a": [1, "\\u00e9"]}') for function in (loads, loads_bytes, loads_by_orjson, dumps_unboxed)),
        (first_row, ['a,"b,""c"""\r\n']),
        (rows_of_a_display, ["a;b"]),
    ],
)
def test_plain_input_needs_no_call_into_python(function, record):
    assert assert_same(function, [record]) == 0


def both_ways(make_engine, job):
    """The bytes that the job writes and the records that it skips, which must not depend on the compiler."""
    results = []
    for compiles in (False, True):
        with make_engine(compile=compiles, max_bad_records=10**6):
            result = job(str(compiles))
        written = b"".join(part.read_bytes() for part in sorted(Path(result.path).glob("part*")))
        results.append((written, result.counters["skipped.records"]))
    assert results[0] == results[1]
    return results[0]


def change_and_rewrite(row):
    if type(row) is dict:
        row["count"] = len(row)
        row.setdefault("a", []).append(row.get("day"))
    return row


@pytest.mark.parametrize("seed", SEEDS)
def test_lent_rows_are_read_changed_and_written_as_objects_are(make_engine, tmp_path, seed):
    rng = random.Random(seed)
    lines = [json_texts.doubtful(rng) if rng.random() < 0.03 else json_texts.valid(rng) for _ in range(2000)]
    (tmp_path / "in/day=é").mkdir(parents=True)
    (tmp_path / "in/day=é/rows.jsonl").write_text("\n".join(["{}", *lines]), "utf-8")
    written, skipped = both_ways(
        make_engine, lambda name: mf.read_jsonl(tmp_path / "in").map(change_and_rewrite).write_jsonl(tmp_path / name)
    )
    assert written.startswith('{"day":"é","count":1,"a":["é"]}\n'.encode())
    assert skipped


def test_odd_values_are_written_or_refused_as_without_the_compiler(make_engine, tmp_path):
    def job(name):
        places = mf.from_items(range(len(ODD_VALUES)))
        shapes = places.flat_map(lambda at: [ODD_VALUES[at], (ODD_VALUES[at], None), {"a": ODD_VALUES[at]}])
        return shapes.write_jsonl(tmp_path / name)

    assert both_ways(make_engine, job)[1]
