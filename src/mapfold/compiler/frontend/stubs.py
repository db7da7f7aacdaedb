"""Fallbacks that CPython cannot tell from the user's own line.

A stub is a function of one statement, such as `return _0 + _1`, compiled with the file, the position, the name and the
globals of the code that it stands in for. So errors, tracebacks, warnings and log records are what they would be
without the compiler, in every version of Python, and no rule for a rare case is written here a second time.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable
from functools import lru_cache
from types import CodeType, FunctionType, TracebackType
from typing import Any, NamedTuple

from mapfold.compiler.frontend.trees import walk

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
        self._function = self._function_of(self._body, self._arguments)
        return self._function

    def trace(self, error: BaseException) -> None:
        """Adds the user's line to the traceback, as if the error had come out of a call there."""
        frame = self._function_of("return _0()", 1)(sys._getframe)
        # Assigning the attribute would fail on a frozen dataclass.
        BaseException.with_traceback(error, TracebackType(error.__traceback__, frame, frame.f_lasti, frame.f_lineno))
        del error, frame  # The traceback now leads to this call's variables, and a cycle would keep all of it alive.

    def _function_of(self, body: str, arguments: int) -> FunctionType:
        path, name, qualified_name, namespace = self._frame
        code = _code(body, arguments, position_of(self._node))
        return FunctionType(code.replace(co_filename=path, co_name=name, co_qualname=qualified_name), namespace)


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
    for node in walk(tree):
        node.lineno, node.end_lineno, node.col_offset, node.end_col_offset = position
    constants = compile(tree, "", "exec", dont_inherit=True).co_consts
    return next(constant for constant in constants if isinstance(constant, CodeType))
