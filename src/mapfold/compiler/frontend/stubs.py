"""Fallbacks that CPython cannot tell from the user's own line.

A stub is a function of one statement, such as `return _0 + _1`, compiled with the file, the position, the name and the
globals of the code that it stands in for. So errors, tracebacks, warnings and log records are what they would be
without the compiler, in every version of Python, and no rule for a rare case is written here a second time.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any, NamedTuple

Position = tuple[int, int | None, int, int | None]  # As `co_positions` gives them: two lines, then two columns.


class Frame(NamedTuple):
    """What a stack frame shows of its function."""

    path: str
    name: str
    qualified_name: str
    namespace: dict[str, Any]


class Stub:
    """Makes its function when it is called, which for most stubs is never."""

    __slots__ = ("_arguments", "_body", "_frame", "_function", "_node")

    def __init__(self, body: str, arguments: int, frame: Frame, node: ast.AST) -> None:
        self._body, self._arguments, self._frame, self._node = body, arguments, frame, node

    def __call__(self) -> Callable[..., Any]:
        path, name, qualified_name, namespace = self._frame
        code = _code(self._body, self._arguments, position_of(self._node))
        self._function = FunctionType(
            code.replace(co_filename=path, co_name=name, co_qualname=qualified_name), namespace
        )
        return self._function


def position_of(node: Any) -> Position:
    """Where CPython says that an operation is. In a chain of methods over several lines, that is at the name."""
    attribute = node.func if isinstance(node, ast.Call) else node
    if isinstance(attribute, ast.Attribute) and attribute.end_lineno != node.lineno:
        column = max(0, (attribute.end_col_offset or 0) - len(attribute.attr))
        return attribute.end_lineno or node.lineno, node.end_lineno, column, node.end_col_offset
    return node.lineno, node.end_lineno, node.col_offset, node.end_col_offset


@lru_cache(maxsize=4096)
def _code(body: str, arguments: int, position: Position) -> CodeType:
    parameters = ", ".join(f"_{place}" for place in range(arguments))
    tree = ast.parse(f"def stub({parameters}):\n " + body.replace("\n", "\n "))
    node: Any
    for node in ast.walk(tree):
        node.lineno, node.end_lineno, node.col_offset, node.end_col_offset = position
    constants = compile(tree, "", "exec", dont_inherit=True).co_consts
    return next(constant for constant in constants if isinstance(constant, CodeType))
