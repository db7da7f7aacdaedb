"""Finds a function's syntax tree, and trusts it only if compiling it gives the function's own code.

That check picks the right one of several lambdas on a line, and notices a file that was edited after its import.
"""

from __future__ import annotations
import __future__

import ast
import dis
import linecache
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from types import CodeType

from mapfold.compiler.code import Unsupported
from mapfold.compiler.frontend.trees import children
from mapfold.compiler.sent_sources import sent

Definition = ast.FunctionDef | ast.Lambda
Nested = ast.FunctionDef | ast.Lambda | ast.GeneratorExp

_ANNOTATIONS = __future__.annotations.compiler_flag


def _source_of(path: str) -> str:
    return "".join(linecache.getlines(path))


def definition_of(code: CodeType) -> tuple[Definition, str | None]:
    """Gives the function's tree, and the name of the innermost class around it."""
    path = code.co_filename
    if path in sent and (found := _find(code, sent[path])):
        return found
    if found := _find(code, _source_of(path)):
        return found
    linecache.checkcache(path)
    if not (source := _source_of(path)):
        raise Unsupported("its source is not available")
    if found := _find(code, source):
        return found
    raise Unsupported("its source does not match the code that was loaded")


def nested_code(outer: CodeType, node: Nested) -> CodeType:
    """The code of a function or a generator expression that lies within other code."""
    return _codes_by_position(outer)[node.lineno, node.end_lineno, node.col_offset, node.end_col_offset]


def has_nested_code(outer: CodeType, node: Nested) -> bool:
    """False where CPython has dropped it, as it cannot be reached."""
    if all(column is None for *_, column in outer.co_positions()):
        raise Unsupported("Python was started without debug ranges, which tell its inner functions apart")
    return (node.lineno, node.end_lineno, node.col_offset, node.end_col_offset) in _codes_by_position(outer)


def codes_within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_within(constant)


def _find(code: CodeType, source: str) -> tuple[Definition, str | None] | None:
    statements = _parsed(source)
    around = [place for place, node in enumerate(statements) if _first_line(node) <= code.co_firstlineno]
    # A notebook compiles each statement of a cell by itself, which can give other bytecode.
    for place in (None, *around[::-1][:4]):
        module = _compiled(source, place, code.co_flags & _ANNOTATIONS)
        for outer in codes_within(module) if module else ():
            if any(isinstance(constant, CodeType) and constant == code for constant in outer.co_consts):
                return _node_of(code, outer, statements)
    return None


def _node_of(code: CodeType, outer: CodeType, statements: list[ast.stmt]) -> tuple[Definition, str | None] | None:
    candidates: list[tuple[Definition, str | None]] = []
    pending: list[tuple[ast.AST, str | None]] = [(node, None) for node in statements]
    while pending:
        node, owner = pending.pop()
        if isinstance(node, ast.stmt | ast.expr) and not _first_line(node) <= code.co_firstlineno <= (
            node.end_lineno or 0
        ):
            continue
        is_named_so = isinstance(node, Definition) and getattr(node, "name", "<lambda>") == code.co_name
        if is_named_so and isinstance(node, Definition) and _first_line(node) == code.co_firstlineno:
            candidates.append((node, owner))
        pending += [(child, node.name if isinstance(node, ast.ClassDef) else owner) for child in children(node)]
    if len(candidates) > 1:
        candidates = [
            found for found in candidates if has_nested_code(outer, found[0]) and nested_code(outer, found[0]) == code
        ]
    return candidates[0] if candidates else None


def _first_line(node: ast.stmt | ast.expr) -> int:
    first: ast.stmt | ast.expr = (getattr(node, "decorator_list", None) or [node])[0]
    return first.lineno


@lru_cache(maxsize=32)
def _parsed(source: str) -> list[ast.stmt]:
    try:
        with _without_warnings():
            return ast.parse(source).body
    except (SyntaxError, ValueError):
        return []


@lru_cache(maxsize=64)
def _compiled(source: str, only: int | None, flags: int) -> CodeType | None:
    statements = _parsed(source) if only is None else [_parsed(source)[only]]
    try:
        with _without_warnings():
            flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            code: CodeType = compile(ast.Module(statements, []), "", "exec", flags, dont_inherit=True)
            return code
    except (SyntaxError, ValueError):
        return None


@contextmanager
def _without_warnings() -> Iterator[None]:
    """Unlike `catch_warnings`, this does not make Python forget which warnings it has shown."""
    filters: list[object] = warnings.filters  # type: ignore[assignment]
    filters.insert(0, entry := ("ignore", None, Warning, None, 0))
    try:
        yield
    finally:
        filters.remove(entry)


@lru_cache(maxsize=256)
def _codes_by_position(outer: CodeType) -> dict[object, CodeType]:
    return {
        tuple(instruction.positions or ()): instruction.argval
        for code in codes_within(outer)
        for instruction in dis.get_instructions(code)
        if isinstance(instruction.argval, CodeType)
    }
