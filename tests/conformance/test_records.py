"""Promises 2 and 3: keys mean what they mean in Python, and values come back as they were emitted."""

import datetime as dt
import enum
import gc
import math
from dataclasses import dataclass
from decimal import Decimal

import model
import pytest

import mapfold as mf


@pytest.fixture
def engine(make_engine, backend):
    with make_engine(**backend, split_size=200, partitions=2) as entered:
        yield entered


@dataclass
class Visit:
    page: str


class Colour(enum.Enum):
    RED = 1


def gather(key, values):
    yield key, list(values)


def test_equal_keys_meet_in_one_part_and_each_parts_keys_are_sorted(engine):
    noon = dt.datetime(2024, 1, 1, 12, tzinfo=dt.UTC)
    first = [1.0, -0.0, math.nan, None, ("x", None), (math.nan, 1), noon, 2**70, "x", b"x", Colour.RED]
    later = noon.astimezone(dt.timezone(dt.timedelta(hours=1)))
    second = [True, 0, Decimal("NaN"), None, ("x", None), (-math.nan, 1.0), later, 2.0**70, "x", b"x", Colour.RED]
    pairs = [(key, place) for place, key in enumerate(first + second)]
    parts = mf.from_items(pairs).reduce(gather).map_partitions(lambda groups: [list(groups)]).collect()

    def by_key(groups):
        return model.spelled(sorted(groups, key=lambda group: model.order(group[0])))

    assert engine.last_result.counters["map.tasks"] > 1
    assert [model.spelled(part) for part in parts] == [by_key(part) for part in parts]
    assert by_key(parts[0] + parts[1]) == by_key((key, [n, n + len(first)]) for n, key in enumerate(first))


def test_a_key_with_no_rule_is_refused_by_name(engine):
    with pytest.raises(mf.JobError, match="type Visit has no rule"):
        mf.from_items([(Visit("/"), 1)]).reduce(gather).collect()


def test_values_keep_their_class_their_state_when_yielded_and_their_order(engine):
    def visits(number):
        visit = Visit("")
        for visit.page in (f"{number}b", f"{number}a"):
            yield "key", visit

    found = mf.from_items(range(60)).flat_map(visits).reduce(gather).collect()
    assert found == [("key", [Visit(f"{number}{letter}") for number in range(60) for letter in "ba"])]


def test_a_class_that_only_the_records_mention_outlives_a_garbage_collection(engine):
    def reducer(key, values):
        gc.collect()
        yield from values

    assert mf.from_items([("key", Visit("/"))]).reduce(reducer).collect() == [Visit("/")]


def test_sorted_values_keep_ties_in_input_order(engine):
    pairs = mf.from_items(range(60)).map(lambda number: ("key", number))
    assert pairs.reduce(gather, sort_values=lambda number: -(number % 4)).collect() == [
        ("key", sorted(range(60), key=lambda number: -(number % 4)))
    ]


def test_a_sort_is_total_across_its_parts(engine):
    def key(number):
        return [None, number % 7, f"{number % 5}", (number % 2,)][number % 4]

    found = mf.from_items(range(70)).sort(key, partitions=3).collect()
    assert found == model.Dataset(range(70)).sort(key).collect()


def test_take_count_and_empty_input(engine):
    assert mf.from_items(range(60)).filter(lambda number: number % 10 == 9).take(4) == [9, 19, 29, 39]
    assert mf.from_items(range(60)).count() == 60
    assert mf.from_items([]).reduce(gather).sort().collect() == []
