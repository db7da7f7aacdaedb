"""Works out which characters one item of a pattern matches.

A set of bytes is an integer with a bit for each. "Wide" characters are those outside ASCII.
"""

import re
from collections.abc import Iterable
from importlib import import_module
from typing import Any, NamedTuple

_sre = import_module("_sre")
_EXTRA_CASES = import_module("re._casefix")._EXTRA_CASES


class Unsupported(Exception):
    """The pattern is outside the cases that are known to agree with `re`."""


def bits_between(first: int, last: int) -> int:
    return (1 << last + 1) - (1 << first)


ASCII_BYTES = bits_between(0, 0x7F)
WIDE_BYTES = bits_between(0x80, 0xFF)
LEAD_BYTES = bits_between(0xC0, 0xFF)

_LOWER_CASE = bits_between(ord("a"), ord("z"))
_UPPER_CASE = _LOWER_CASE >> 32
_DIGITS = bits_between(ord("0"), ord("9"))
_SPACES = bits_between(9, 13) | 1 << ord(" ")
_SEPARATORS = bits_between(0x1C, 0x1F)  # White space to Unicode, but not under re.ASCII.
_WORD = _DIGITS | _LOWER_CASE | _UPPER_CASE | 1 << ord("_")
# Each category's ASCII members and its bit in character_sets.hpp. The next bit up stands for its negation.
_CATEGORIES = {"DIGIT": (_DIGITS, 1), "SPACE": (_SPACES, 4), "WORD": (_WORD, 16)}
_ALL_WIDE = (0x80, 0x10FFFF)
_MOST_FOLDED = 1024  # Folding takes time for each character of a range.


class CharacterSet(NamedTuple):
    """`ascii_members` is final. The other fields say how to test a wide character."""

    ascii_members: int
    ranges: tuple[tuple[int, int], ...] = ()
    categories: int = 0
    negated: bool = False
    folded: bool = False  # The character is put in lower case before the test.

    @property
    def has_wide(self) -> bool:
        """Whether it may have a wide member."""
        return bool(self.ranges or self.categories or self.negated or self.folded)

    @property
    def whole_bytes(self) -> int:
        """The bytes that belong to members only, so that a scan need not decode them."""
        all_wide = self.negated and not (self.ranges or self.categories or self.folded)
        return self.ascii_members | (WIDE_BYTES if all_wide else 0)

    @property
    def first_bytes(self) -> int:
        """The bytes that a member may start with."""
        return self.ascii_members | (LEAD_BYTES if self.has_wide else 0)


def is_cased(code: int, flags: int) -> bool:
    """Whether IGNORECASE is on and affects this character."""
    return bool(flags & re.IGNORECASE and (_sre.ascii_iscased if flags & re.ASCII else _sre.unicode_iscased)(code))


def set_of(kind: str, value: Any, flags: int) -> CharacterSet:
    """The set for a LITERAL, NOT_LITERAL, ANY or IN of the parse tree."""
    if kind == "ANY":
        return CharacterSet(ASCII_BYTES if flags & re.DOTALL else ASCII_BYTES ^ 1 << ord("\n"), negated=True)
    if kind != "IN":
        return _set_from([(value, value)], [], kind == "NOT_LITERAL", flags if is_cased(value, flags) else 0)
    ranges, categories, negated = [], [], False
    for code, argument in value:
        match code.name:
            case "LITERAL":
                ranges.append((argument, argument))
            case "RANGE":
                ranges.append(argument)
            case "CATEGORY":
                categories.append(argument.name)
            case "NEGATE":
                negated = True
            case _:
                raise Unsupported
    return _set_from(ranges, categories, negated, flags)


def word_set(flags: int) -> CharacterSet:
    return _set_from([], ["CATEGORY_WORD"], False, flags)


def _set_from(ranges: list[tuple[int, int]], categories: list[str], negated: bool, flags: int) -> CharacterSet:
    folded = False
    if flags & re.IGNORECASE:
        # Versions of Python fold a class's characters beyond the first plane in different ways.
        if any(last > 0xFFFF or last - first > _MOST_FOLDED for first, last in ranges):
            raise Unsupported
        codes = [code for first, last in ranges for code in range(first, last + 1)]
        folded = not flags & re.ASCII and any(map(_sre.unicode_iscased, codes))
        if folded:
            lowered = set(map(_sre.unicode_tolower, codes))
            lowered.update(*(_EXTRA_CASES[code] for code in lowered & _EXTRA_CASES.keys()))
            ranges = [(code, code) for code in lowered]
    members = category_bits = 0
    for first, last in ranges:
        if first < 0x80:
            members |= bits_between(first, min(last, 0x7F))
    if flags & re.IGNORECASE:
        members |= (members & _LOWER_CASE) >> 32 | (members & _UPPER_CASE) << 32
    wide = [(max(first, 0x80), last) for first, last in ranges if last >= 0x80]
    for name in categories:
        opposite = "_NOT_" in name
        inside, bit = _CATEGORIES[name.rpartition("_")[2]]
        if not flags & re.ASCII:
            category_bits |= bit << opposite
            inside |= _SEPARATORS if inside == _SPACES else 0
        elif opposite:
            wide.append(_ALL_WIDE)
        members |= inside ^ ASCII_BYTES if opposite else inside
    members ^= ASCII_BYTES if negated else 0
    if _ALL_WIDE in wide:
        return CharacterSet(members, negated=not negated)
    return CharacterSet(members, _merged(wide), category_bits, negated, folded)


def _merged(ranges: Iterable[tuple[int, int]]) -> tuple[tuple[int, int], ...]:
    merged: list[tuple[int, int]] = []
    for first, last in sorted(ranges):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = merged[-1][0], max(last, merged[-1][1])
        else:
            merged.append((first, last))
    return tuple(merged)
