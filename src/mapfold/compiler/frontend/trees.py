"""Walks syntax trees. Each tree is walked many times, so a node keeps the lists that were made for it."""

import ast
from typing import Any

_UNINTERESTING = (ast.expr_context, ast.operator, ast.unaryop, ast.cmpop, ast.boolop)


def children(node: Any) -> list[ast.AST]:
    found: list[ast.AST] | None = getattr(node, "_children", None)
    if found is None:
        found = node._children = []
        for field in node._fields:
            member = getattr(node, field, None)
            for child in member if type(member) is list else (member,):
                if isinstance(child, ast.AST) and not isinstance(child, _UNINTERESTING):
                    found.append(child)
    return found


def walk(node: Any) -> list[ast.AST]:
    """The node and all below it, but for operators and contexts."""
    found: list[ast.AST] | None = getattr(node, "_walked", None)
    if found is None:
        found = node._walked = [node]
        for each in found:
            found += children(each)
    return found
