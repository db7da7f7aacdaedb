"""The compiler's output: instructions over registers, and their assembly into a program for the machine.

machine/operations.hpp lists the operations. Each has a native case and a fallback, which is a Python function that
does the same for any operands.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Final, NamedTuple

UNKNOWN: Final[Any] = object()


class Unsupported(Exception):
    """The function stays in CPython. The message says why, as in "it is a coroutine"."""


class Register:
    """A variable, or an intermediate result.

    `hint` is the object that it probably holds, and `likely_type` that object's class. Both only choose what is
    compiled: the code checks them before it relies on them.
    """

    __slots__ = ("hint", "is_temporary", "likely_type", "number")

    def __init__(self, number: int, is_temporary: bool = False, hint: Any = UNKNOWN, likely_type: Any = None) -> None:
        self.number = number
        self.is_temporary = is_temporary  # It is read once, and may be cleared by that, which frees its object.
        self.hint = hint
        self.likely_type = likely_type


class Constant:
    __slots__ = ("hint", "likely_type")

    def __init__(self, value: Any) -> None:
        self.hint = value
        self.likely_type: Any = type(value)


class Pack:
    """A tuple that is not made unless something needs it whole."""

    __slots__ = ("items",)
    hint: Any = UNKNOWN
    likely_type: Any = tuple

    def __init__(self, items: Sequence[Operand]) -> None:
        self.items = items


Operand = Register | Constant | Pack
Consumer = Callable[[Operand], object]  # Writes the code that takes one item.
Producer = Callable[[Consumer], object]  # Writes a loop, whose items go to the consumer.

NONE = Constant(None)
NOTHING, DISCARDED, THROWN = Register(0), Register(1), Register(2)  # As in machine/machine.hpp.
RESERVED = 3


class Label:
    __slots__ = ("place",)
    place: int


class Line(NamedTuple):
    path: str
    number: int


class Instruction:
    """As machine/instruction.hpp has it. Until assembly, constants have negative numbers."""

    out = DISCARDED.number
    a = b = c = callee = NOTHING.number
    number = target = handler = 0
    operands: Sequence[int] = ()
    arguments: Sequence[tuple[int, bool]] = ()  # Of the fallback, each with whether this is its last use.
    expected: Any = None
    name: Any = None
    fallback: Callable[..., Any] | None = None
    stub: object = None  # In place of the fallback, a Stub that makes it.

    goes_to: Label | None = None
    fails_to: Label | None = None
    # For the report: the task's function that it belongs to, and the user's line, unless it is seldom reached.
    owner: int | None = None
    line: Line | None = None
    is_expected_to_run = True

    def __init__(self, operation: str) -> None:
        self.operation = operation


class Program(NamedTuple):
    variables: int
    constants: list[Any]
    instructions: list[Instruction]


_NEVER_FALL_THROUGH = frozenset({"jump", "repeat", "record", "raise"})


def assemble(code: Sequence[Instruction | Label], variables: int, constants: list[Any]) -> Program:
    """Drops what cannot be reached and needless jumps, and turns labels and constants into numbers."""
    steps: list[Instruction] = []
    for item in code:
        if isinstance(item, Label):
            item.place = len(steps)
        else:
            steps.append(item)
    for step in steps:
        step.target, step.handler = _destination(steps, step.goes_to), _destination(steps, step.fails_to)
    for place in reversed(range(len(steps) - 1)):
        # Taking the next record needs no jump to get there, and lets go of everything by itself.
        operation = steps[place].operation
        following = steps[steps[place].target if operation == "jump" else place + 1]
        if operation in ("jump", "release") and following.operation == "record":
            steps[place] = following
        elif operation == "release" and not steps[place].operands:
            steps[place] = Instruction("jump")
            steps[place].target = place + 1

    kept: list[int] = []
    places: dict[int, int] = {}  # Counted from the end, since a jump is dropped if it leads to what comes next.
    for place in sorted(_reachable(steps), reverse=True):
        if not (steps[place].operation == "jump" and places.get(steps[place].target) == len(kept)):
            kept.append(place)
        places[place] = len(kept)

    def register(number: int) -> int:
        return number if number >= 0 else variables + ~number

    for step in {id(steps[place]): steps[place] for place in kept}.values():
        step.target, step.handler = len(kept) - places[step.target], len(kept) - places[step.handler]
        step.a, step.b, step.c, step.callee = map(register, (step.a, step.b, step.c, step.callee))
        if step.operands:
            step.operands = list(map(register, step.operands))
        if step.arguments:
            step.arguments = [(register(number), is_last_use) for number, is_last_use in step.arguments]
    return Program(variables, constants, [steps[place] for place in reversed(kept)])


def _destination(steps: Sequence[Instruction], label: Label | None) -> int:
    """Follows jumps. They form no circle, because a loop ends in another operation."""
    place = 0
    while label is not None:
        place = label.place
        label = steps[place].goes_to if steps[place].operation == "jump" else None
    return place


def _reachable(steps: Sequence[Instruction]) -> set[int]:
    reached, pending = set(), [0]
    while pending:
        if (place := pending.pop()) not in reached:
            reached.add(place)
            step = steps[place]
            pending += (step.target, step.handler, 0 if step.operation in _NEVER_FALL_THROUGH else place + 1)
    return reached
