"""Code that was not written for these tests: the standard library's own, compiled with its helpers."""

import base64
import calendar
import colorsys
import difflib
import html
import ipaddress
import posixpath
import random
import shlex
import statistics
import string
import textwrap
import tomllib
import urllib.parse
from fractions import Fraction
from functools import partial

import pytest
from compiled_calls import CompiledCall, interpreted, outcome

WORDS = [
    "a",
    "the",
    "well-known",
    "x" * 30,
    "'",
    '"',
    "\\",
    "#",
    "é",
    "\t",
    "\n",
    "  ",
    ".",
    "*",
    "[a-c]",
    "/",
    "..",
    "%41",
]
WORDS += ["&amp;", "&#233;", "=", "&", "?", "http://", ":", "1"]


def prose(rng):
    return "".join(rng.choice(WORDS) + rng.choice(["", " "]) for _ in range(rng.randrange(20)))


def address(rng):
    return ".".join(str(rng.choice([rng.randrange(260), 1, "01", ""])) for _ in range(rng.choice([4, 4, 4, 3])))


def long_address(rng):
    return ":".join(rng.choice(["", "0", "ffff", "1a", "1a", "12345"]) for _ in range(rng.choice([3, 8, 8])))


def lines(rng):
    return rng.choices(WORDS[:6], k=rng.randrange(12))


def toml(rng):
    values = ["1", "1.5e3", '"a\\n"', "'b'", "[1, [2]]", "{x = true}", "1979-05-27", "0x1f", "nope"]
    return "".join(rng.choice([f"[t{n}]\n", "# c\n", f"k{n % 5} = {rng.choice(values)}\n"]) for n in range(6))


CASES = [
    (partial(textwrap.wrap, width=20), prose),
    (textwrap.TextWrapper(width=17, max_lines=2, subsequent_indent="> ").fill, prose),
    (textwrap.dedent, prose),
    (partial(textwrap.indent, prefix="| "), prose),
    *(
        (partial(convert, 0.3, 0.6), random.Random.random)
        for convert in (colorsys.rgb_to_hls, colorsys.hls_to_rgb, colorsys.hsv_to_rgb)
    ),
    (ipaddress.ip_address, address),
    (ipaddress.IPv4Address._ip_int_from_string, address),
    (ipaddress.IPv6Address._ip_int_from_string, long_address),
    (ipaddress.IPv6Address._string_from_ip_int, lambda rng: rng.getrandbits(128) & rng.getrandbits(128) << 40),
    (lambda changed: list(difflib.unified_diff(WORDS[:6], changed)), lines),
    (
        difflib.SequenceMatcher(None, "the quick brown fox", "a quick red fox jumps").get_grouped_opcodes,
        lambda rng: rng.randrange(4),
    ),
    (shlex.split, prose),
    (shlex.join, lines),
    (html.unescape, prose),
    (html.escape, prose),
    (string.capwords, prose),
    (urllib.parse.urlparse, prose),
    (urllib.parse.parse_qs, prose),
    (urllib.parse.unquote, prose),
    (partial(urllib.parse.urljoin, "http://host/a/b"), prose),
    (partial(posixpath.join, "a"), prose),
    (base64.b32encode, lambda rng: rng.randbytes(rng.randrange(12))),
    (partial(calendar.monthrange, 2024), lambda rng: rng.randrange(14)),
    (statistics.median, lambda rng: [rng.random() for _ in range(rng.randrange(6))]),
    (Fraction(355, 113).limit_denominator, lambda rng: rng.randrange(200)),
    (tomllib.loads, toml),
]


def name_of(case):
    return getattr(case[0], "func", case[0]).__name__


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_a_function_of_the_standard_library_does_the_same_compiled(case):
    function, make = case
    kind = "flat_map" if name_of(case) == "get_grouped_opcodes" else "map"
    rng, compiled = random.Random(name_of(case)), CompiledCall(function, kind, collects_always=True)
    for _ in range(150):
        record = make(rng)
        assert outcome(compiled, record) == outcome(interpreted(function, kind), record), record


def test_nearly_all_of_them_are_compiled():
    refused = [name_of(case) for case in CASES if CompiledCall(case[0], "map").refusal]
    assert len(refused) <= 5, refused
