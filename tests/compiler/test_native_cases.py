"""Each native case gives what the built-in does, on generated arguments, and is really taken for ordinary ones."""

import collections
import dataclasses
import datetime
import decimal
import functools
import itertools
import math
import os
import random
import re
import subprocess
import sys
import warnings
import weakref

import pytest
import random_patterns
import random_times
from compiled_calls import CompiledCall, function_from, interpreted, outcome

EDGES = [2**31, 2**32, 2**53, 2**62, 2**63, 2**64, 10**18]
PIECES = [
    *"aAbBzZ  ,,.-_019\t\n\r\x0b\x1c\0'",
    "ab",
    "\r\n",
    *"éÉßİΣσǅ٣²\x85\xa0\u2003\u2028€😀",
    "\ud800",
    "word " * 15,
]
NAMES = {"math": math, "re": re, "itertools": itertools, "Decimal": decimal.Decimal, "datetime": datetime}
NAMES |= {"Counter": collections.Counter, "defaultdict": collections.defaultdict}
NAMES |= {"one": lambda: 1, "nested": lambda: [0, {"n": []}]}


def integer(rng):
    if rng.random() < 0.7:
        return rng.choice([rng.randint(-4, 9), rng.randint(-70, 70), rng.randint(-(10**6), 10**6)])
    return rng.choice([True, False, rng.choice([1, -1]) * (rng.choice(EDGES) + rng.randint(-2, 2))])


def small(rng):
    return rng.randint(-6, 9)


def real(rng):
    odd = [0.0, -0.0, math.inf, -math.inf, math.nan, 5e-324, 1.7e308, 1e15, 1e16, 1e-4, 1e-5, 2.0**63, 2.675]
    scaled = rng.uniform(-1, 1) * 10 ** rng.randint(-20, 20)
    return rng.choice([rng.choice(odd), rng.randint(-40, 40) / 8, round(rng.uniform(-999, 999), 3), scaled])


def number(rng):
    return rng.choice([integer, real])(rng)


def text(rng):
    pieces = PIECES[:22] if rng.random() < 0.5 else PIECES
    return "".join(rng.choices(pieces, k=rng.choice([0, 1, 2, 3, 8, 20, 20, 150])))


def short(rng):
    return "".join(rng.choices(PIECES[:-1], k=rng.choice([0, 1, 1, 1, 2, 3])))


def data(rng):
    return text(rng).encode(errors="replace")


def few_bytes(rng):
    return short(rng).encode(errors="replace")


def numeral(rng):
    digits = "".join(rng.choices("0123456789", k=rng.choice([0, 1, 3, 8, 9, 16, 17, 18, 19, 25])))
    ending = rng.choice(
        ["", "", "", f".{rng.randrange(10**6)}", ".", "e5", "e-400", "e400", " ", "\n", "_0", ":", "/", "٣"]
    )
    return rng.choice(
        [rng.choice(["", "", "", "-", "+", " "]) + digits + ending] * 4 + [repr(real(rng)), "infinity", "0x1p3"]
    )


def scalar(rng):
    return rng.choice([small, small, real, short, lambda rng: None, integer])(rng)


def listed(make):
    return lambda rng: [make(rng) for _ in range(rng.choice([0, 1, 2, 5, 12, 40]))]


def row(rng):
    return small(rng), rng.choice([short, short, short, scalar])(rng)


def spec(rng):
    parts = (
        ["", "", "<", ">", "^", "*^", "0>", "="],
        ["", "", "+", " "],
        ["", "", "0"],
        ["", "", "7", "12"],
        ["", "", ",", "_"],
    )
    return (
        "".join(map(rng.choice, parts))
        + rng.choice(["", "", ".0", ".2", ".17"])
        + rng.choice(["", "d", "f", "f", "s", "%", "x", "e"])
    )


def percent(rng):
    return (
        "<%"
        + rng.choice(["", "", "-", "0", "+"])
        + rng.choice(["", "6"])
        + rng.choice(["", "", ".3"])
        + rng.choice("sdifxr%")
        + "%%é"
    )


CASES = [
    *((f"a {op} b", number, number) for op in ("+", "-", "*", "/", "//", "%", "<", "<=", ">", ">=", "==", "!=")),
    *((f"a {op} b", integer, integer) for op in "&|^"),
    *((f"a {op} b", number, small) for op in ("**", "<<", ">>")),
    *((f"a {op} b", text, text) for op in ("+", "<", "==", ">=")),
    *((f"{name}(a)", number) for name in ("-", "not ", "abs", "int", "float", "round", "str", "bool", "type")),
    *(
        (f"math.{name}(a)", number)
        for name in [
            "sqrt",
            "exp",
            "log",
            "log2",
            "log10",
            "log1p",
            "fabs",
            "sin",
            "cos",
            "tan",
            "asin",
            "acos",
            "atan",
            "tanh",
        ]
    ),
    *(
        (f"math.{name}(a)", number)
        for name in ["floor", "ceil", "trunc", "radians", "degrees", "isnan", "isinf", "isfinite"]
    ),
    *((f"{name}(a, b)", number, number) for name in ("divmod", "min", "max", "math.pow", "math.log", "math.atan2")),
    *((f"{name}(a)", numeral) for name in ("int", "float", "Decimal")),
    ("round(a, b)", number, small),
    ("format(a, b)", scalar, spec),
    ("('{:' + b + '}|{{').format(a)", scalar, spec),
    ("b % (a,)", scalar, percent),
    *(
        (f"a.{name}()", text)
        for name in [
            "split",
            "rsplit",
            "splitlines",
            "strip",
            "lstrip",
            "rstrip",
            "lower",
            "upper",
            "casefold",
            "title",
            "capitalize",
            "encode",
        ]
    ),
    *(
        (f"a.is{name}()", short)
        for name in ["alpha", "alnum", "decimal", "digit", "numeric", "space", "lower", "upper", "ascii"]
    ),
    *((f"a.{name}()", data) for name in ["split", "splitlines", "strip", "lower", "upper", "decode"]),
    *(
        (f"a.{name}(b)", *makers)
        for name in [
            "split",
            "rsplit",
            "partition",
            "rpartition",
            "strip",
            "lstrip",
            "rstrip",
            "startswith",
            "endswith",
            "removeprefix",
            "removesuffix",
            "find",
            "rfind",
            "index",
            "count",
        ]
        for makers in ((text, short), (data, few_bytes))
    ),
    *((f"a.{name}(b, c)", text, short, small) for name in ("split", "rsplit", "find")),
    ("a.split(None, b)", text, small),
    ("a.replace(b, c)", text, short, short),
    ("a.zfill(b)", numeral, small),
    ("a.translate(TABLE)", text),
    ("a * b", short, small),
    ("b in a", text, short),
    ("len(a), list(a), a[::-1]", text),
    ("(t := a + 'é' * 200 + a)[b], t[b:c], t[:b], t[c:], len(t), len(t + a), len(t[:-1])", text, small, small),
    ("list(a) * b, (*a,) * b", listed(short), small),
    ("a.join(b)", short, listed(short)),
    *(
        (index, make, small, small)
        for index in ("a[b]", "a[b:c]", "a[b::c]", "a[:b:c]")
        for make in (text, data, listed(small))
    ),
    *(
        (f"{name}(x for x in a)", listed(make))
        for name in ("sum", "min", "max", "any", "all", "set", "Counter")
        for make in (number, real)
    ),
    ("datetime.date(2000 + a, b, c), datetime.datetime(2024, 2, 29, c, second=b).isocalendar()", small, small, small),
    ("datetime.timedelta(a, b, c), datetime.timedelta(weeks=c, milliseconds=a, hours=b, minutes=a)", *[integer] * 3),
    *(
        (f"(d := defaultdict({factory}))[a], d[b], d[a], len(d), d.copy()[c], dict(d)", short, scalar, short)
        for factory in ("Counter", "dict", "one", "nested")
    ),
    ("math.fsum(a)", listed(real)),
    *(("sorted(list(a), reverse=b > 0)", listed(make), small) for make in (number, real, short, text, row)),
    ("sorted(set(a)), len(set(a))", listed(short)),
    ("sorted(a, key=lambda pair: pair[0])", listed(row)),
    ("Counter(a).most_common(b)", listed(short), small),
    ("dict(a), {key: None for key in a}, list(zip(*a))", listed(row)),
    ("list(a).count(b), b in list(a), {x: 1 for x in a}.get(b)", listed(scalar), scalar),
    ("list(range(a, b, c))", small, small, small),
    ("list(itertools.pairwise(a)), list(itertools.islice(a, 3)), list(itertools.combinations(a, 2))", listed(small)),
]


def function_of(expression, count):
    source = f"def main(record):\n    {', '.join('abc'[:count])}, = record\n    return {expression}\n"
    return function_from(source, TABLE=str.maketrans("ab€", "B_e", ",."), **NAMES)


@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join([case[0], *(make.__name__ for make in case[1:])]))
def test_a_native_case_agrees_with_the_builtin(case):
    expression, *makers = case
    rng, function = random.Random(expression), function_of(expression, len(makers))
    compiled, ordinary, native_answers = CompiledCall(function, "map"), interpreted(function, "map"), 0
    for _ in range(400):
        record, before = tuple(make(rng) for make in makers), compiled.python_calls
        assert outcome(compiled, record) == outcome(ordinary, record), record
        native_answers += compiled.python_calls == before
    assert native_answers >= 20


@pytest.mark.parametrize("factory", ["str", "lambda: 1", "lambda: [0, {'n': []}]", "lambda: [[]] * 2", "lambda: {1}"])
def test_a_defaultdict_whose_factory_needs_python_agrees_with_the_builtin(factory):
    function = function_of(f"(d := defaultdict({factory}))[a], d[b], d[a], len(d), d.copy()[c], dict(d)", 3)
    rng, compiled, ordinary = random.Random(factory), CompiledCall(function, "map"), interpreted(function, "map")
    for _ in range(400):
        record = short(rng), scalar(rng), short(rng)
        assert outcome(compiled, record) == outcome(ordinary, record), record


def of_each_character(first):
    for code in range(first, first + 0x800):
        c = chr(code)
        yield c.lower(), c.upper(), c.isalpha(), c.isalnum(), c.isdigit(), c.isdecimal(), c.isnumeric(), c.isspace()
        yield c.islower(), c.isupper(), f"a{c}b".split(), f"a{c}b".splitlines(), f"{c}a{c}".strip(), ord(c)


def test_every_character_is_treated_as_python_treats_it():
    compiled = CompiledCall(of_each_character)
    for first in [*range(0, 0x20000, 0x800), 0xE0000, sys.maxunicode - 0x7FF]:
        assert list(compiled(first)) == list(of_each_character(first))


def searches(record):
    pattern, text = record
    for match in (pattern.match(text), pattern.fullmatch(text), pattern.search(text)):
        yield match and (match.span(), match.group(), match.groups(), match.groupdict(), match[0], match.end(0))
    yield pattern.findall(text), pattern.split(text), pattern.sub("<é>", text)
    yield [match.start() for match in pattern.finditer(text)], pattern.search(text)
    for match in pattern.finditer(text):
        yield match


def test_patterns_find_what_re_finds():
    rng, compiled, native_answers = random.Random(1), CompiledCall(searches), 0
    for _ in range(400):
        case = random_patterns.random_case(rng)
        with warnings.catch_warnings(action="ignore"):
            pattern = re.compile(case.pattern, case.flags)
        for subject in case.texts:
            before = compiled.python_calls
            assert outcome(compiled, (pattern, subject)) == outcome(searches, (pattern, subject)), (pattern, subject)
            native_answers += compiled.python_calls == before
    assert native_answers > 1000


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_times_are_parsed_and_written_as_datetime_does():
    expressions = ["datetime.datetime.strptime(a, b)", "a.strftime(b), f'{a}', a.isoformat(), a.date(), a.weekday()"]
    expressions += ["datetime.datetime.fromisoformat(a)", "datetime.date.fromisoformat(a[:10])"]
    functions = [function_of(expression, 2) for expression in expressions]
    rng, calls, native_answers = random.Random(2), [CompiledCall(function, "map") for function in functions], [0] * 4
    for _ in range(500):
        case = random_times.random_case(rng)
        iso_texts = [random_times.random_iso_text(rng) for _ in range(4)]
        for place, inputs in enumerate([case.texts, case.times, iso_texts, iso_texts]):
            for record in ((each, case.format) for each in inputs):
                before = calls[place].python_calls
                assert outcome(calls[place], record) == outcome(interpreted(functions[place], "map"), record), record
                native_answers[place] += calls[place].python_calls == before
    assert min(native_answers) > 200


class Options:
    key = sort = None


def with_a_key_that_may_be_none(line):
    key = None
    if line.startswith("#"):
        key = len
    words, options = line.split(" "), Options()
    yield sorted(words, key=key), max(words, key=key), list(filter(key, words)), min(words, key=options.sort)
    words.sort(key=key)
    yield words, list(map(key, words))


@dataclasses.dataclass(frozen=True)
class FrozenError(Exception):
    reason: str


def refuse(line):
    raise FrozenError(line)


def catches_a_frozen_error(line):
    for kinds in (FrozenError, (KeyError, (FrozenError,))):
        try:
            yield refuse(line)
        except kinds as error:
            yield error.reason


def with_fields(line, **fields):
    yield line, fields


def tokens(line):
    for match in re.finditer(r"(?P<word>\w+)|(?P<other>\S)", f"{line} €" * 200):
        yield match.lastgroup, match.start(), match.pos


def sliding_window(line):
    window = {}
    for number in range(200):
        window[number] = line
        window.pop(number - 20, None)
        yield list(window)


SHARED = []


def with_factories(line):
    for factory in (lambda: [0, {"n": []}], lambda: [0, {"n": SHARED}], lambda: 2 * [{"n": []}], lambda: 1 / 0):
        table = collections.defaultdict(factory)
        SHARED.clear()
        for word in line.split() * 2:
            table[word, 1][1]["n"].append(word)
        yield repr([dict(table), SHARED]), table.default_factory is not None


@pytest.mark.parametrize(
    "function",
    [
        with_factories,
        with_a_key_that_may_be_none,
        catches_a_frozen_error,
        functools.partial(with_fields, **{"class": 1, "content-type": 2, "ﬁ": 3}),
        tokens,
        sliding_window,
    ],
)
def test_uncommon_uses_of_common_things(function):
    for line in ("bb a  ccc", "#bb a  ccc"):
        found = []
        for call in (CompiledCall(function, collects_always=True), interpreted(function)):
            found.append(records := [])
            try:
                records += map(repr, call(line))
            except (TypeError, ZeroDivisionError) as error:
                records.append(repr(error))
        assert found[0] == found[1]
        assert found[0][0].startswith(("(", "[", "'"))


ERRORS = weakref.WeakSet()


class CountedError(Exception):
    def __init__(self):
        ERRORS.add(self)


def fail():
    raise CountedError()


def errors_alive_after_handling(record):
    try:
        fail()
    except CountedError:
        yield len(ERRORS)
    yield len(ERRORS)


def test_an_exception_is_freed_when_it_has_been_handled():
    assert list(CompiledCall(errors_alive_after_handling)(None)) == [1, 0]


def test_python_without_debug_ranges_runs_inner_functions(tmp_path):
    job = "import heapq, mapfold\nprint(mapfold.from_items([['a', 'bb']]).map(lambda words:\n"
    (tmp_path / "job.py").write_text(job + "    heapq.nlargest(1, words, key=lambda word: len(word))).collect())")
    environment = os.environ | {"PYTHONNODEBUGRANGES": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    assert subprocess.check_output([sys.executable, tmp_path / "job.py"], env=environment, text=True) == "[['bb']]\n"
