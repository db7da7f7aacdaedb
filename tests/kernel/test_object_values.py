"""Objects with a compact encoding come back as pickle would give them."""

import copyreg
import dataclasses
import datetime as dt
import decimal
import enum
import gc
import io
import pickle
import random
import subprocess
import sys
import uuid
import weakref
import zoneinfo
from collections import Counter, OrderedDict, defaultdict, namedtuple
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mapfold as mf
from mapfold.kernel import layout_tables, layouts, pickling
from mapfold.kernel.native import decode_values, encode_values

PICKLE_TAG = 13
PARIS = zoneinfo.ZoneInfo("Europe/Paris")
T = TypeVar("T")


@pytest.fixture
def _functions_travel_by_value():
    """Overrides the usual fixture, since the classes here stand for those of an imported module."""


Pair = namedtuple("Pair", "left right")
Colour = enum.Enum("Colour", {"RED": 1, "CRIMSON": 1, "GREEN": "g", "LISTED": [1], "value": (2.5, None)})
Level = enum.IntEnum("Level", "LOW HIGH")
Mode = enum.StrEnum("Mode", "READ")
Access = enum.Flag("Access", "READ WRITE")


class Reading(NamedTuple):
    at: object
    value: float = 0.0


class Labelled(Pair):
    pass


@dataclass
class Order:
    item: object
    count: int = 1

    @dataclass
    class Line:
        pass

    @cached_property
    def double(self):
        return 2 * self.count


@dataclass
class Derived(Order, Generic[T]):
    total: int = field(init=False)
    note: str = field(init=False, default="")
    last: int = 0

    def __post_init__(self):
        self.total = self.count + 1


@dataclass(frozen=True)
class Frozen:
    item: object


@dataclass(slots=True)
class Slotted:
    item: object


@dataclass(frozen=True, slots=True)
class FrozenSlotted:
    item: object
    other: int = 2


class User(pydantic.BaseModel, extra="allow"):
    name: object
    age: int = 0
    seen: dt.datetime | None = None
    _visits: int = 3


class Strict(pydantic.BaseModel, frozen=True):
    number: int


def changed(value, **attributes):
    for name, attribute in attributes.items():
        object.__setattr__(value, name, attribute)
    return value


def without(value, name):
    object.__delattr__(value, name)
    return value


def anatomy(value, seen=None):
    """All that can be observed of a value: types, contents, their order, and which mutable parts are one object."""
    seen = {} if seen is None else seen
    if isinstance(value, enum.Enum | type) or value is dt.UTC or value is PARIS:
        return id(value)
    if isinstance(value, dt.datetime | dt.time):
        return type(value), repr(value), anatomy(value.tzinfo)
    if isinstance(value, list | set | dict | pydantic.BaseModel) or dataclasses.is_dataclass(value):
        if id(value) in seen:
            return "again", seen[id(value)]
        seen[id(value)] = len(seen)
    items = [*value] if isinstance(value, tuple | list | set | frozenset | dict) else []
    if isinstance(value, dict):
        items += [*value.values(), getattr(value, "default_factory", None)]
    slots = [name for base in type(value).__mro__ for name in vars(base).get("__slots__", ()) if name != "__weakref__"]
    attributes = [*getattr(value, "__dict__", {}).items(), *((name, getattr(value, name, ...)) for name in slots)]
    if not items and not attributes:
        return type(value), repr(value)
    return (
        type(value),
        [anatomy(item, seen) for item in items],
        [(key, anatomy(item, seen)) for key, item in attributes],
    )


def assert_as_pickle_gives(value):
    found, after = decode_values(encode_values([value, "after"]))
    assert after == "after"
    assert anatomy(found) == anatomy(pickle.loads(pickle.dumps(value, pickle.HIGHEST_PROTOCOL)))


def is_pickled(value):
    return encode_values([value])[0] == PICKLE_TAG


DECIMALS = "0 -0 -0.00 0E+7 1.50 -12.345 1E+3 1E-7 1E+999999999 1E-1000000000 NaN -NaN7 sNaN Infinity -Infinity"
ZONES = [
    *(None, dt.UTC, PARIS, dt.timezone(dt.timedelta(), "UTC"), dt.timezone(dt.timedelta(hours=-5), "Été")),
    *(dt.timezone(dt.timedelta(hours=2)), dt.timezone(dt.timedelta(microseconds=-1), "")),
]
COMPACT = [
    *(2**63, -(2**63) - 1, 2**64, -(2**71), 2**71, 10**400),
    *(dt.datetime(2024, 10, 27, 2, 30, 1, 999_999, zone, fold=fold) for zone in ZONES for fold in (0, 1)),
    *(dt.time(23, 59, 58, 70_000, zone, fold=fold) for zone in ZONES for fold in (0, 1)),
    *(dt.timedelta.min, dt.timedelta.max, dt.timedelta(microseconds=-1), *ZONES),
    *map(Decimal, [*DECIMALS.split(), "9" * 18, "9" * 19, "0." + "0" * 30 + "1", "1" + "0" * 18]),
    *(uuid.UUID(int=0), uuid.UUID(int=2**128 - 1), *(uuid.UUID(int=5, is_safe=safety) for safety in uuid.SafeUUID)),
    *(*Colour, *Level, *Mode, Access.READ, Access.READ | Access.WRITE, Access(0)),
    *(set(), frozenset(), {8, 0, 16}, set(range(100)) - set(range(90)), frozenset({"a", (1, frozenset({2}))})),
    *(Counter("abb"), defaultdict(list, a=[1]), defaultdict(None, {1: 2}), defaultdict(int), defaultdict(set)),
    *(Pair(1, "a"), Labelled(Pair([], None), 2), Reading(dt.datetime(2024, 1, 1, tzinfo=PARIS))),
    *(Order("a"), Order.Line(), Order(Order([Level.LOW])), changed(Order(1), double=4, é=[]), Derived("a")),
    *(without(Order(1), "item"), Frozen(Decimal("1.0")), {Frozen(1), Frozen(2)}, Slotted({}), FrozenSlotted(1)),
    *(User(name="a"), User(age=3, name=Strict(number=1), tag="extra"), User(name=1, seen="2024-01-01T00:00+02:00")),
    User.model_construct(age=1),
    dataclasses.make_dataclass("Wide", [f"field{number}" for number in range(200)])(*range(200)),
]
Wide = type(COMPACT[-1])
Wide.__module__ = __name__


@pytest.mark.parametrize("value", COMPACT, ids=lambda value: type(value).__name__)
def test_an_object_is_encoded_without_pickle_and_comes_back_the_same(value):
    assert not is_pickled(value)
    assert_as_pickle_gives(value)
    assert_as_pickle_gives({"within": [Order(value)]})


def test_random_values_that_share_parts_come_back_the_same():
    chance = random.Random(1)
    wrappers = [Order, Frozen, Slotted, FrozenSlotted, Reading, lambda item: User(name=item), lambda item: [item]]
    for _ in range(500):
        made = chance.sample(COMPACT[:-1], 3)
        for _ in range(chance.randrange(8)):
            parts = chance.choices(made, k=2)
            made.append(chance.choice([chance.choice(wrappers)(parts[0]), Pair(*parts), tuple(parts)]))
        assert_as_pickle_gives(made[-1])


@settings(max_examples=200, derandomize=True)
@given(
    st.decimals() | st.integers(-(2**200), 2**200) | st.timedeltas() | st.datetimes(timezones=st.sampled_from(ZONES))
)
def test_random_numbers_and_times_come_back_the_same(value):
    assert_as_pickle_gives(value)


def test_the_decimal_context_changes_neither_the_bytes_nor_the_value():
    values = [Decimal("1.23456E+30"), Decimal("1" * 30 + "E+30")]
    usual = encode_values(values)
    with decimal.localcontext(prec=2, capitals=0, Emax=5):
        assert encode_values(values) == usual
        found = decode_values(usual)
    assert list(map(repr, found)) == list(map(repr, values))


def test_cycles_and_shared_parts_survive():
    order, user, items = Order(None), User(name=1), {1}
    order.item = [order]
    deep = Order(None)
    for _ in range(50):
        deep = Order(deep)
    for value in (order, (user, user), (user, vars(user)), (user.model_fields_set, user), Pair(items, items), deep):
        assert_as_pickle_gives(value)


@dataclass
class OwnReduce:
    number: int

    def __reduce__(self):
        return OwnReduce, (self.number + 1,)


@dataclass
class OwnGetstate(Order):
    def __getstate__(self):
        return {"item": "changed"}


@dataclass
class OwnSetstate(Order):
    def __setstate__(self, state):
        vars(self).update(state, restored=True)


@dataclass
class OwnNew(Order):
    def __new__(cls, *arguments):
        return changed(super().__new__(cls), made_from=len(arguments))


@dataclass(slots=True)
class OwnSetattr:
    number: int

    def __setattr__(self, name, value):
        object.__setattr__(self, name, value + 1)


@dataclass
class WithProperty:
    number: int


WithProperty.number = property(lambda self: vars(self)["number"], lambda self, new: vars(self).update(number=new + 1))


@dataclass
class PartlySlotted(Slotted):
    other: int = 0


@dataclass
class Listing(list):
    name: str


@dataclass
class Registered:
    number: int


copyreg.pickle(Registered, lambda value: (Registered, (value.number + 1,)))


class Doubling(Pair):
    def __new__(cls, left, right):
        return super().__new__(cls, 2 * left, right)


class Numbered(enum.Enum):
    ONE = 1

    def __reduce_ex__(self, protocol):
        return int, (self.value,)


class Forgetful(pydantic.BaseModel):
    number: int

    def __getstate__(self):
        return super().__getstate__() | {"__dict__": {"number": 0}}


class Moment(dt.datetime):
    pass


class Shifted(dt.tzinfo):
    def utcoffset(self, moment):
        return dt.timedelta(hours=1)

    def __repr__(self):
        return "Shifted()"


class Numbers(pydantic.RootModel[list[int]]):
    pass


@pytest.mark.parametrize(
    "value",
    [
        *(OwnReduce(1), OwnGetstate(1), OwnSetstate(1), OwnNew(1), OwnSetattr(1), WithProperty(1), Registered(1)),
        *(PartlySlotted(1), Listing("a"), Doubling(1, 2), changed(Labelled(1, 2), label="a"), Numbered.ONE),
        *(Forgetful(number=1), Numbers([1]), OrderedDict(a=1), defaultdict(Order), Moment(2024, 1, 1, tzinfo=dt.UTC)),
        *(dt.datetime(2024, 1, 1, tzinfo=zone) for zone in (Shifted(), zoneinfo.ZoneInfo.no_cache("Europe/Paris"))),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_class_that_takes_part_in_its_pickling_is_left_to_pickle(value):
    assert is_pickled(value)
    assert_as_pickle_gives(value)


def test_an_empty_slot_stays_empty():
    (found,) = decode_values(encode_values([without(Slotted(1), "item")]))
    assert not hasattr(found, "item")


def test_a_zone_from_a_file_is_refused_as_pickle_refuses_it():
    utc = b"TZif" + bytes(32) + (1).to_bytes(4) + (4).to_bytes(4) + bytes(6) + b"UTC\0"
    with pytest.raises(mf.MapfoldError, match="cannot be pickled"):
        encode_values([dt.datetime(2024, 1, 1, tzinfo=zoneinfo.ZoneInfo.from_file(io.BytesIO(utc), "UTC"))])


def test_the_bytes_do_not_depend_on_what_was_encoded_before():
    warm = [encode_values([value]) for value in COMPACT]
    for value, encoded in zip(COMPACT, warm, strict=True):
        layout_tables.forget_layouts()
        assert encode_values([value]) == encoded


def test_a_class_whose_fields_have_changed_is_refused(monkeypatch):
    encoded = encode_values([Order("a", 2)])
    monkeypatch.setitem(globals(), "Order", dataclasses.make_dataclass("Order", ["count", "item"]))
    layout_tables.forget_layouts()
    with pytest.raises(mf.MapfoldError, match="Order had other fields"):
        decode_values(encoded)


def test_two_names_with_one_digest_are_refused(monkeypatch):
    monkeypatch.setattr(layouts, "_digest", lambda text, size: bytes(size))
    with pickling.naming_classes():
        values = [namedtuple(name, "number")(1) for name in ("First", "Second")]
        encoded = encode_values(values)
    with pytest.raises(mf.MapfoldError, match="cannot tell the classes"):
        decode_values(encoded)


def test_encoding_keeps_no_class_alive():
    cls = dataclasses.make_dataclass("Passing", ["number"])
    pickling.name_class(cls)
    decode_values(encode_values([cls(1)]))
    reference = weakref.ref(cls)
    del cls
    gc.collect()
    assert reference() is None


SCRIPT = """
import dataclasses, enum, sys, typing
import pydantic
import mapfold as mf

def twin():
    @dataclasses.dataclass(frozen=True)
    class Twin:
        number: int
    return Twin

@dataclasses.dataclass(frozen=True, slots=True)
class Cell:
    number: int

class Base:
    __slots__ = ()

@dataclasses.dataclass(slots=True, weakref_slot=True)
class Slotted(Base):
    number: int

class Row(typing.NamedTuple):
    number: int

class Model(pydantic.BaseModel):
    number: int

class Side(enum.Enum):
    LEFT = 1

KEYS = [twin(), twin(), Cell]

def made(_):
    return [*(cls(number=1) for cls in (*KEYS, Slotted, Row, Model)), Side.LEFT]

def compact(values):
    from mapfold.kernel.native import encode_values
    return [encode_values([value])[0] != 13 for value in values]

def local(number):
    return dataclasses.make_dataclass("Local", ["number"])(number)

def gather(key, values):
    yield key, list(values)

with mf.Engine(backend=sys.argv[1], workers=2):
    given = mf.from_items(made(0))
    records = given.union(mf.from_items([0]).flat_map(made))
    [(_, found)] = records.map(lambda value: (0, value)).reduce(gather).collect()
    assert [(type(value), value) for value in found] == [(type(value), value) for value in made(0) * 2], found
    assert mf.from_items([0]).map(made).map(compact).collect() == [[True] * 7]
    keyed = records.filter(lambda value: type(value) in KEYS).map(lambda key: (key, 1))
    assert dict(keyed.fold(mf.Count()).collect()) == {cls(1): 2 for cls in KEYS}
    pickled = mf.from_items([1j]).map(lambda number: (Slotted(number), Cell(number)))
    assert pickled.collect() == [(Slotted(1j), Cell(1j))]
    assert mf.from_items([7]).map(local).collect()[0].number == 7
"""


@pytest.mark.parametrize("backend", ["inline", "local"])
def test_a_scripts_classes_travel_to_workers_and_back(tmp_path, backend):
    (tmp_path / "script.py").write_text(SCRIPT)
    ended = subprocess.run([sys.executable, "script.py", backend], cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
