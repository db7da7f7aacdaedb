import datetime as dt
import enum
import pickle
import random
import subprocess
import sys
from dataclasses import dataclass, make_dataclass
from decimal import Decimal
from functools import reduce
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mapfold as mf
from mapfold.formats.schema import converter, inference
from mapfold.formats.schema.arrow import arrow_schema
from mapfold.formats.schema.converter import RowConverter
from mapfold.formats.schema.declarations import declared
from mapfold.formats.schema.inference import SchemaInference

NAIVE = dt.datetime(2024, 1, 31, 12)
AWARE = NAIVE.replace(tzinfo=dt.timezone(dt.timedelta(hours=2)))


def infer(*tasks, schema=None):
    survey = SchemaInference(declared(schema), lambda convert: convert)
    partial = [pickle.loads(pickle.dumps(reduce(survey.add, task, survey.create()))) for task in tasks]
    return survey.finish(reduce(survey.merge, partial))


def column(*values):
    return arrow_schema(infer([{"x": value} for value in values]).row).field("x").type


class Colour(enum.Enum):
    RED = "red"


class Point(NamedTuple):
    x: int
    y: float | None


@dataclass
class Shape:
    name: str
    corners: list[Point]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([None], pa.string()),
        ([1, None, 2.5], pa.float64()),
        ([2**63 - 1, -(2**63)], pa.int64()),
        ([1, 2**64], pa.decimal128(38, 0)),
        ([Decimal("1.5"), 7, Decimal("0.125")], pa.decimal128(38, 3)),
        ([10**37, Decimal("0.5")], pa.decimal256(76, 1)),
        ([AWARE], pa.timestamp("us", "UTC")),
        ([np.datetime64("2024-01-31T12", "ns"), NAIVE], pa.timestamp("us")),
        ([np.int8(1), np.float32(0.5)], pa.float64()),
        ([Colour.RED, "blue"], pa.string()),
        ([[], (1,), np.array([2.5])], pa.list_(pa.float64())),
        ([{}, {1: "a"}, {}], pa.map_(pa.int64(), pa.string())),
        ([{"x": 1}, Point(1, None), {"y": 0.5}], pa.struct({"x": pa.int64(), "y": pa.float64()})),
    ],
)
def test_a_column_gets_the_type_that_holds_every_value(values, expected):
    assert column(*values) == expected


@pytest.mark.parametrize(
    ("first", "second", "path"),
    [
        (1, "1", "x"),
        (True, 1, "x"),
        (2**53 + 1, 0.5, "x"),
        (Decimal(1), 0.5, "x"),
        (NAIVE, AWARE, "x"),
        (NAIVE.date(), NAIVE, "x"),
        ([{"y": 1}], [{"y": [1]}], r"x\[\].y"),
        ({"a": 1}, {1: 1}, "x"),
    ],
)
def test_a_conflict_names_the_field_and_both_records_however_they_are_divided(first, second, path):
    a, b = {"id": "one", "x": first}, {"id": "two", "x": second}
    for tasks in ([[a, b]], [[b, a]], [[a], [b]], [[b], [], [a]]):
        with pytest.raises(mf.RecordError, match=f"the field '{path}' has the type") as raised:
            infer(*tasks)
        assert "'one'" in str(raised.value) and "'two'" in str(raised.value)


def _cycle():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ("a line", "a row must be"),
        ({}, "every record is empty"),
        ({1: 2}, "name must be text"),
        ({"x": {1, 2}}, "sorted"),
        ({"x": 10**76}, "76 digits"),
        ({"x": Decimal("1e-99")}, "no column holds more than 76"),
        ({"x": Decimal("NaN")}, "finite"),
        ({"x": "\udc80"}, "surrogate"),
        ({"x": dt.time(1, tzinfo=dt.UTC)}, "without a time zone"),
        ({"x": np.datetime64(1, "ns")}, "whole microseconds"),
        ({"x": _cycle()}, "nests more than 32"),
        ({"x": dict.fromkeys(map(str, range(5000)))}, r"dict\[str, int\]"),
    ],
)
def test_what_no_column_holds_is_refused(record, message):
    with pytest.raises(mf.RecordError, match=message):
        infer([record])


@pytest.mark.parametrize(
    ("type", "value"),
    [
        (int, 1.5),
        (int, True),
        (int, 2**63),
        (float, 2**53 + 1),
        (str, b"a"),
        (dt.date, NAIVE),
        (dt.timedelta, dt.timedelta.max),
        (list[str], "abc"),
        ({"y": int}, {"z": 1}),
        (dict[str, int], {None: 1}),
        (pa.uint8(), -1),
        (pa.float32(), 0.1),
        (pa.decimal128(4, 2), Decimal("1.005")),
        (pa.decimal128(4, 2), 100),
        (pa.timestamp("us"), AWARE),
        (pa.timestamp("us", "UTC"), NAIVE),
        (pa.timestamp("ms"), NAIVE.replace(microsecond=1)),
        (pa.timestamp("ns"), dt.datetime(9999, 1, 1)),
        (pa.time32("s"), dt.time(microsecond=1000)),
        (pa.binary(2), b"a"),
        (pa.list_(pa.field("item", pa.int8(), nullable=False)), [None]),
    ],
)
def test_a_declared_column_refuses_what_it_would_change(type, value):
    with pytest.raises(mf.RecordError, match="the field 'x"):
        RowConverter(declared({"x": type}), positional=True)({"x": value})


def test_every_kind_of_row_fits_a_declared_schema():
    convert = RowConverter(declared(Shape), positional=True)
    rows = [Shape("a", [Point(1, 2)]), ("a", [{"x": 1, "y": 2}]), {"corners": (Point(1, 2.0),), "name": "a"}]
    assert [convert(row) for row in rows] == [("a", [{"x": 1, "y": 2.0}])] * 3
    for row, message in [({"name": "a", "nmae": "b"}, "'nmae' is not in the schema"), (("a",), "has 1 fields")]:
        with pytest.raises(mf.RecordError, match=message):
            convert(row)


def test_the_records_complete_what_a_schema_leaves_open():
    schema = {"n": float, "price": Decimal, "seen": dict[str, dt.datetime], "tags": list, "unused": dt.datetime}
    convert = infer([(1, 3, {"a": AWARE}, [], None)], [{"price": Decimal("0.25"), "tags": [1]}], schema=schema)
    assert arrow_schema(convert.row).types == [
        pa.float64(),
        pa.decimal128(38, 2),
        pa.map_(pa.string(), pa.timestamp("us", "UTC")),
        pa.list_(pa.int64()),
        pa.timestamp("us"),
    ]
    with pytest.raises(mf.RecordError, match=r"'price' has the type float .* Decimal in the schema"):
        infer([{"price": 0.25}], schema=schema)


@pytest.mark.parametrize("schema", [{}, ["a"], {"a": "int"}, {"a": set}, {"a": int | str}, {1: int}])
def test_a_bad_schema_is_refused(schema):
    with pytest.raises(mf.UsageError, match="schema"):
        declared(schema)


def test_an_annotation_that_cannot_be_resolved_is_named():
    with pytest.raises(mf.UsageError, match="schema Order, name 'Address' is not defined"):
        declared(make_dataclass("Order", [("to", "Address")]))


_LEAVES = st.sampled_from([None, 1, -(2**60), 10**40, 0.5, Decimal("0.25"), Decimal("1e-40"), "a", NAIVE, AWARE])
_VALUES = st.recursive(
    _LEAVES,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["a", "b", 1]), inner, max_size=2),
    max_leaves=3,
)


@settings(max_examples=150)
@given(st.lists(st.dictionaries(st.sampled_from("xyz"), _VALUES, max_size=2), max_size=4))
def test_the_schema_does_not_depend_on_the_division_and_holds_every_record(records):
    def outcome(*tasks):
        try:
            convert = infer(*tasks)
        except mf.RecordError:
            return None
        assert all(len(convert(record)) == len(convert.row.children) for record in records)
        return arrow_schema(convert.row)

    whole = outcome(records)
    for cut in range(len(records)):
        assert outcome(records[:cut], records[cut:]) == whole


def test_the_native_shortcuts_change_no_schema_row_or_error(monkeypatch):
    families = [
        [0, 9, -10, 99, 2**53, 2**53 + 1, -(2**63), 2**63, 10**40, 0.5, True],
        [7, 100, 10**37, *map(Decimal, ["0", "0.5", "99.25", "1E+36", "1E-40", "NaN"])],
        ["a", "é", "😀", "\ud800", b"a", Colour.RED],
        [NAIVE, AWARE, NAIVE.replace(tzinfo=dt.UTC), NAIVE.date(), NAIVE.time(), AWARE.timetz()],
    ]
    shapes = [lambda leaf: leaf, lambda leaf: [leaf], lambda leaf: {"a": leaf}, lambda leaf: {str(leaf)[0]: [leaf]}]
    chance, cases = random.Random(1), []
    for _ in range(1500):
        leaves, shape = [None, *chance.sample(chance.choice(families), 2)], chance.choice(shapes)
        cases.append([{chance.choice("xxy"): shape(leaf)} for leaf in chance.choices(leaves, k=5)])

    def outcome(records):
        try:
            convert = infer(records)
            return repr((convert.row, list(map(convert, records))))
        except mf.RecordError as error:
            return str(error)

    found = list(map(outcome, cases))
    monkeypatch.setattr(inference, "Screen", lambda column: SimpleNamespace(column=column, holds=lambda fields: False))
    monkeypatch.setattr(converter, "Shortcut", lambda column, convert: convert)
    assert found == list(map(outcome, cases))


def test_inference_and_database_urls_need_no_library():
    code = (
        "import sys, mapfold.formats.database.output;"
        "print(sorted({'pyarrow', 'duckdb', 'psycopg', 'sqlite3'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
