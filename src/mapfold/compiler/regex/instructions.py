"""Turns `re`'s parse tree into instructions for a backtracking matcher, which tries things in the order `re` does."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from importlib import import_module
from itertools import groupby
from typing import Any, NamedTuple

from mapfold.compiler.regex.character_sets import CharacterSet, Unsupported, is_cased, set_of, word_set

UNBOUNDED = 2**31 - 1
_MAXREPEAT = import_module("re._constants").MAXREPEAT
_MOST_INSTRUCTIONS = 4000
_MOST_LOOK_DEPTH = 16  # The matcher calls itself for a lookaround.
_ONE_CHARACTER = ("LITERAL", "NOT_LITERAL", "ANY", "IN")


class Op(IntEnum):
    """In the order of `Op` in program.hpp."""

    BYTE = 0  # The byte `number`.
    LITERAL = 1  # `literal`.
    CHARACTER = 2  # One of `members`.
    RUN = 3  # From `least` to `most` of `members`, longest first. If `flag`, only the longest.
    LAZY_RUN = 4  # Any number of `members`, shortest first.
    SPLIT = 5  # Try the next instruction and then `target`. If `flag`, the other way round.
    JUMP = 6  # Go to `target`.
    MARK = 7  # Note the position in span `number`. Every match passes here once, so it needs no undoing.
    UNDOABLE_MARK = 8  # The same, but undone by backtracking.
    TEXT_START = 9
    LINE_START = 10
    TEXT_END = 11
    LAST_LINE_END = 12
    LINE_END = 13
    BOUNDARY = 14  # Between one of `members` and anything else. `flag` negates it.
    LOOK = 15  # Try what follows, `number` characters back, then go to `target`. `flag` negates it.
    LOOK_END = 16
    ACCEPT = 17


_ANCHORS = {  # Without MULTILINE, and with it.
    "AT_BEGINNING": (Op.TEXT_START, Op.LINE_START),
    "AT_BEGINNING_STRING": (Op.TEXT_START, Op.TEXT_START),
    "AT_END": (Op.LAST_LINE_END, Op.LINE_END),
    "AT_END_STRING": (Op.TEXT_END, Op.TEXT_END),
}


class Literal(NamedTuple):
    text: bytes = b""
    folded: bool = False  # Its ASCII letters are in lower case, and match either case.
    has_wide_cases: bool = False  # It has an i, k or s, which Unicode also equates with a wide letter.


@dataclass(slots=True)
class Instruction:
    op: Op
    number: int = 0
    target: int = 0
    least: int = 0
    most: int = 0
    flag: bool = False
    members: CharacterSet = CharacterSet(0)  # noqa: RUF009 (a tuple)
    literal: Literal = Literal()  # noqa: RUF009
    required: bool = False  # Every match passes here exactly once, outside any lookaround.


def instructions_of(tree: Any, flags: int) -> list[Instruction]:
    """Raises Unsupported for what the matcher cannot do exactly as `re` does."""
    emitter = _Emitter()
    emitter.sequence(tree, flags, once=True)
    emitter.add(Instruction(Op.ACCEPT), once=True)
    return emitter.code


class _Emitter:
    """In each method, `once` says that every match passes through the item exactly once."""

    def __init__(self) -> None:
        self.code: list[Instruction] = []
        self.look_depth = 0

    def add(self, instruction: Instruction, once: bool = False) -> Instruction:
        if len(self.code) >= _MOST_INSTRUCTIONS:
            raise Unsupported
        instruction.required = once and not self.look_depth
        self.code.append(instruction)
        return instruction

    def sequence(self, tree: Any, flags: int, once: bool) -> None:
        def is_plain(item: tuple[Any, Any]) -> bool:
            kind, code = item
            return kind.name == "LITERAL" and (code < 0x80 or not (0xD800 <= code < 0xE000 or is_cased(code, flags)))

        for plain, items in groupby(tree.data, is_plain):
            if plain:
                self.literal("".join([chr(code) for _, code in items]).encode(), flags, once)
            else:
                self.items(items, flags, once)

    def literal(self, text: bytes, flags: int, once: bool) -> None:
        if flags & re.IGNORECASE and text.lower() != text.upper():
            text = text.lower()
            literal = Literal(text, True, not flags & re.ASCII and any(letter in text for letter in b"iks"))
        else:
            literal = Literal(text)
        op = Op.BYTE if len(text) == 1 and not literal.folded else Op.LITERAL
        self.add(Instruction(op, text[0], literal=literal), once)

    def items(self, items: Iterable[tuple[Any, Any]], flags: int, once: bool) -> None:
        previous = None
        for code, value in items:
            kind, run = code.name, None
            if kind in _ONE_CHARACTER:
                run = self.run(set_of(kind, value, flags), 1, 1, previous, once)
            elif kind in ("MAX_REPEAT", "MIN_REPEAT", "POSSESSIVE_REPEAT"):
                run = self.repeat(kind, value, flags, previous, once)
            elif kind == "SUBPATTERN":
                self.group(value, flags, once)
            elif kind == "BRANCH":
                self.branch(value[1], flags)
            elif kind == "AT" and value.name in _ANCHORS:
                self.add(Instruction(_ANCHORS[value.name][bool(flags & re.MULTILINE)]), once)
            elif kind == "AT" and value.name in ("AT_BOUNDARY", "AT_NON_BOUNDARY"):
                self.add(Instruction(Op.BOUNDARY, flag="NON" in value.name, members=word_set(flags)), once)
            elif kind in ("ASSERT", "ASSERT_NOT"):
                self.look(value, kind == "ASSERT_NOT", flags, once)
            else:
                raise Unsupported
            previous = run

    def run(
        self, members: CharacterSet, least: int, most: int, previous: Instruction | None, once: bool
    ) -> Instruction:
        """Adds a greedy run, or extends the `previous` one if that is a fixed number of the same characters."""
        if previous and previous.least == previous.most and previous.members == members:
            run = previous
        else:
            run = self.add(Instruction(Op.RUN, members=members), once)
        run.least, run.most = min(run.least + least, UNBOUNDED), min(run.most + most, UNBOUNDED)
        run.op = Op.CHARACTER if run.least == run.most == 1 else Op.RUN
        return run

    def repeat(self, kind: str, value: Any, flags: int, previous: Instruction | None, once: bool) -> Instruction | None:
        """Returns the run that the repeat became, if it became only that."""
        least, most, body = value
        if max(least, 0 if most == _MAXREPEAT else most) >= UNBOUNDED:
            raise Unsupported
        most, lazy = min(most, UNBOUNDED), kind == "MIN_REPEAT"
        if len(body) == 1 and body[0][0].name in _ONE_CHARACTER and (not lazy or most == UNBOUNDED):
            members = set_of(body[0][0].name, body[0][1], flags)
            if not lazy:
                run = self.run(members, least, most, previous, once)
                run.flag = kind == "POSSESSIVE_REPEAT"
                return None if run.flag else run
            if least:
                self.run(members, least, least, previous, once)
            self.add(Instruction(Op.LAZY_RUN, members=members), once)
        elif kind == "POSSESSIVE_REPEAT" or ((most == UNBOUNDED or most - least > 1) and not body.getwidth()[0]):
            raise Unsupported  # `re` has rules of its own for these groups, and for a loop that does not advance.
        else:
            self.loop(body, least, most, lazy, flags)
        return None

    def loop(self, body: Any, least: int, most: int, lazy: bool, flags: int) -> None:
        """Writes the body out as often as the bounds need, so that the matcher keeps no counts."""
        copies = max(least, 1) if most == UNBOUNDED else most
        exits, start = [], 0
        for copy in range(copies):
            if copy >= least:
                exits.append(self.add(Instruction(Op.SPLIT, flag=lazy)))
            start = len(self.code)
            self.sequence(body, flags, once=False)
            if start == len(self.code):
                break
        if most == UNBOUNDED:
            self.add(Instruction(Op.SPLIT, target=start, flag=not lazy))
        for split in exits:
            split.target = len(self.code)

    def group(self, value: Any, flags: int, once: bool) -> None:
        number, added, removed, body = value
        if added & (re.ASCII | re.UNICODE) & ~flags:
            raise Unsupported  # `re` searches for a first character under the outer flags.
        if number and self.look_depth and not once:
            raise Unsupported  # Nothing would undo the mark once the lookaround is over.
        mark = Op.MARK if once else Op.UNDOABLE_MARK
        if number:
            self.add(Instruction(mark, 2 * number), once)
        self.sequence(body, (flags | added) & ~removed, once)
        if number:
            self.add(Instruction(mark, 2 * number + 1), once)

    def branch(self, alternatives: list[Any], flags: int) -> None:
        jumps = []
        for alternative in alternatives[:-1]:
            split = self.add(Instruction(Op.SPLIT))
            self.sequence(alternative, flags, once=False)
            jumps.append(self.add(Instruction(Op.JUMP)))
            split.target = len(self.code)
        self.sequence(alternatives[-1], flags, once=False)
        for jump in jumps:
            jump.target = len(self.code)

    def look(self, value: Any, negated: bool, flags: int, once: bool) -> None:
        direction, body = value
        behind = body.getwidth()[0] if direction < 0 else 0
        if self.look_depth >= _MOST_LOOK_DEPTH or behind >= _MOST_INSTRUCTIONS:
            raise Unsupported
        look = self.add(Instruction(Op.LOOK, behind, flag=negated), once)
        self.look_depth += 1
        self.sequence(body, flags, once and not negated)
        self.add(Instruction(Op.LOOK_END))
        self.look_depth -= 1
        look.target = len(self.code)
