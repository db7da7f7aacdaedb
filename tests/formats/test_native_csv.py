"""The fast paths for CSV agree with the general ones."""

import copy
import csv
import datetime as dt
import io
import pickle
import random
from decimal import Decimal

import pytest

import mapfold as mf
from mapfold.formats.csv import native
from mapfold.formats.csv.layout import CsvDialect
from mapfold.formats.csv.output import CsvOutput
from mapfold.support.errors import RecordError

FIELDS = ["", "a", "Zoë", "x" * 30, "y" * 63, '""', '"a,b"', '"' + "z," * 40 + '"', '"é"']
ODD_FIELDS = ['"a""b"', 'a"b', '"a"b', '"', '"a\nb"', "\t", "\r", "a,b", '","', ' "a"']


def random_text(generator, width):
    def field():
        return generator.choice(ODD_FIELDS if generator.random() < 0.05 else FIELDS)

    return "".join(",".join(field() for _ in range(width)) + generator.choice(["\n", "\r\n"]) for _ in range(8))


def rows_by_csv_module(text):
    reader = csv.reader(io.StringIO(text, newline=""), strict=True)
    while True:
        try:
            yield next(reader)
        except csv.Error:
            yield None
        except StopIteration:
            return


@pytest.mark.parametrize("width", [1, 2, 5, 70])
def test_rows_of_a_known_width_are_those_of_the_csv_module(width):
    generator = random.Random(width)
    for _ in range(1000 // width):
        rows = CsvDialect(",").scan(text := random_text(generator, width), width)
        bad = {index for index, fault in rows.faults() if fault == native.BAD_QUOTES}
        found = [None if index in bad else rows.fields(index) for index in range(len(rows))]

        def filled(rows):
            return [row for row in rows if row is None or "".join(row).strip()]

        assert filled(found) == filled(rows_by_csv_module(text)), text


CELLS = [
    *["", "a", "Zoë", "a,b", "a;b", "a|b", 'q"q', '"', "a\nb", "\r", "#a", "a#", "a'", "'", "\udcff", "nan"],
    *["=1+1", "'=A1", "-5", "+1,5", "-", "-A1", "@x", " =1", "\u3000=1", "\t", "-5 degrees"],
    *[0, -7, 2**63, -(2**70), True, False, None, 1.5, -0.0, 1e16, 1e-7, float("inf"), float("nan")],
    *[b"x", b"\xff", dt.date(2024, 1, 2), dt.datetime(2024, 1, 2, 3), dt.timedelta(-1), Decimal("1.50"), [1], {"a": 1}],
]


def random_record(generator, names):
    fields = generator.choices(CELLS, k=len(names) + generator.choice([0, 0, 0, 0, 1, -1]))
    if generator.random() < 0.5:
        return generator.choice([tuple, list])(fields)
    keys = [*names, "extra"][: len(fields)]
    return dict(zip(generator.sample(keys, len(keys)), fields, strict=True))


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except RecordError as error:
        return str(error)


@pytest.mark.parametrize("separator", [",", "\t", "|", ".", "T", "§"])
@pytest.mark.parametrize("names", [["a"], ["a", "b", "c"], ["column1", "column2"]])
def test_plain_rows_are_written_as_any_others(separator, names):
    generator, written = random.Random(4), []

    def through(sink, record):
        sink.add(record)
        return written.pop()

    declared, inferred = CsvOutput(names, separator), CsvOutput(None, separator).with_columns(names)
    for format in declared, declared.in_folder(), inferred, CsvOutput(names, separator, guard_formulas=False):
        sink, general = pickle.loads(pickle.dumps(format)).sink(written.extend, 1), copy.copy(format)
        general._plain = None
        for _ in range(300):
            record = random_record(generator, names)
            expected = outcome(general.encode, record)
            assert outcome(through, sink, record) == outcome(format.encode, record) == expected, record


@pytest.mark.parametrize("names", [["a"], ["a", "größe", "c"], list("abcdefghijk")])
def test_compiled_records_are_written_as_objects_are(tmp_path, make_engine, names):
    generator, format = random.Random(5), CsvOutput(names).in_folder()
    format._plain = None
    made = [random_record(generator, names) for _ in range(1500)]
    good = [record for record in made if isinstance(outcome(format.encode, record), bytes)]

    def rebuilt(record):
        if type(record) is dict:
            return {name: record[name] for name in record}
        return [field for field in record] if len(record) != 3 else (record[0], record[1], record[2])  # noqa: C416

    with make_engine(backend="inline"):
        mf.from_items(good).map(rebuilt).write_csv(tmp_path / "out", schema=names)
    parts = [part.read_bytes().removeprefix(format.header) for part in sorted((tmp_path / "out").glob("part*"))]
    assert b"".join(parts) == b"".join(map(format.encode, good))
