"""Shuffles numbers wrapped in one type, and adds them up by key.

Each task makes its values once and emits them many times, so the time is the shuffle's and not the constructors'.
"""

import dataclasses
import datetime as dt
import enum
import sys
import uuid
import zoneinfo
from decimal import Decimal
from typing import NamedTuple

import pydantic

import mapfold as mf

DISTINCT, KEYS, TASKS = 1000, 10_000, 4


class Row(NamedTuple):
    number: int
    user: str
    amount: float


@dataclasses.dataclass
class Record:
    number: int
    user: str
    amount: float


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    number: int
    user: str
    amount: float


class Model(pydantic.BaseModel):
    number: int
    user: str
    amount: float


Digit = enum.Enum("Digit", {f"D{digit}": digit for digit in range(10)})


def fields(number):
    return {"number": number, "user": f"user{number}", "amount": number / 4}


def moment_in(zone):
    return lambda number: dt.datetime(2024, 5, 1, 12, 0, 0, number, zone), lambda moment: moment.microsecond


# How to wrap a number, and how to find one with the same last digit in the result.
TYPES = {
    "tuple": (lambda number: tuple(fields(number).values()), lambda row: row[0]),
    "named tuple": (lambda number: Row(**fields(number)), lambda row: row.number),
    "dataclass": (lambda number: Record(**fields(number)), lambda row: row.number),
    "frozen dataclass with slots": (lambda number: Frozen(**fields(number)), lambda row: row.number),
    "pydantic model": (lambda number: Model(**fields(number)), lambda row: row.number),
    "set": (lambda number: {number, number + 1000, number + 2000}, lambda items: items.pop()),
    "datetime in UTC": moment_in(dt.UTC),
    "datetime with an offset": moment_in(dt.timezone(dt.timedelta(hours=2))),
    "datetime in a ZoneInfo": moment_in(zoneinfo.ZoneInfo("Europe/Paris")),
    "Decimal": (lambda number: Decimal(f"{number}.25"), int),
    "UUID": (lambda number: uuid.UUID(int=10**38 + number), lambda identifier: identifier.int),
    "enum": (lambda number: Digit(number % 10), lambda digit: digit._value_),
}


def main(name, count, output):
    wrap, unwrap = TYPES[name]

    def mapper(task):
        values = [wrap(number) for number in range(DISTINCT)]
        for place in range(task, int(count), TASKS):
            yield place * 7919 % KEYS, values[place // 7 % DISTINCT]

    def reducer(key, values):
        yield key, sum(unwrap(value) % 10 for value in values)

    with mf.Engine(workers=2):
        mf.from_items(range(TASKS)).flat_map(mapper).reduce(reducer, partitions=4).write_text(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
