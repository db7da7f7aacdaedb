"""Walks and copies a logical plan. A node that is used twice stays one node, since the planner relies on that."""

from __future__ import annotations

from collections.abc import Callable

from mapfold.plan import logical


def rewrite(root: logical.Node, change: Callable[[logical.Node], logical.Node]) -> logical.Node:
    """`change` is given each node once, after its parents."""
    changed: dict[int, logical.Node] = {}

    def visit(node: logical.Node) -> logical.Node:
        if id(node) not in changed:
            if isinstance(node, logical.Read):
                changed[id(node)] = change(node)
            elif isinstance(node, logical.Union | logical.Reduce):
                changed[id(node)] = change(node._replace(parents=tuple(map(visit, node.parents))))
            else:
                changed[id(node)] = change(node._replace(parent=visit(node.parent)))
        return changed[id(node)]

    return visit(root)


def nodes(root: logical.Node) -> list[logical.Node]:
    found = []

    def note(node: logical.Node) -> logical.Node:
        found.append(node)
        return node

    rewrite(root, note)
    return found
