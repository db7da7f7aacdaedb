"""Tells whether a node would give the same records in the next round of a loop."""

from __future__ import annotations

import io
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import cloudpickle

from mapfold.formats.base import Source, Splits
from mapfold.formats.files import FileSource
from mapfold.formats.items import ItemSource
from mapfold.plan import logical
from mapfold.plan.logical import Node
from mapfold.task.broadcast import Broadcast
from mapfold.task.digests import digest
from mapfold.task.modules import is_users_own

_SIGNS_OF_CHANCE = (b"random", b"seed")


def signature(node: Node, split: Callable[[Source], Splits], has_read_state: bool) -> str | None:
    """Of a node that a step has just made, apart from its parents. None if it may give other records each round."""
    if isinstance(node, logical.Planned | logical.Deferred):
        return None
    described = [_fields(node)]
    if isinstance(node, logical.Read):
        # The step may have written what it reads. Only files show that, and their clock can be too coarse to.
        if has_read_state and not isinstance(node.source, ItemSource):
            return None
        if isinstance(node.source, FileSource):
            described.append(split(node.source).splits)
    try:
        pickler = _Pickler(described[0])
        return None if pickler.may_draw_numbers() else digest(described)
    except Exception:  # It walks the user's own objects. Sending them to the workers reports what is wrong.
        return None


def captured_values(root: Node) -> int | None:
    """A hash of the functions that lead to a node. It changes when a variable that one of them uses is changed."""
    fixed = logical.Read | logical.Cached | logical.Planned | logical.Deferred
    nodes = logical.ancestry([root], lambda node: isinstance(node, fixed))
    try:
        return hash(_Pickler([_fields(node) for node in nodes if not isinstance(node, fixed)]).pickled)
    except Exception:  # As above.
        return None


def _fields(node: Node) -> Any:
    return type(node).__name__, [item for item in vars(node).items() if item[0] not in ("parents", "serial")]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, value: Any) -> None:
        self._modules: set[str] = set()  # Of the code that is pickled only by its name.
        self._broadcasts: list[bytes] = []
        super().__init__(buffer := io.BytesIO())
        self.dump(value)
        self.pickled = buffer.getvalue()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Broadcast):
            self._broadcasts.append(value.pickled or b"")
            return str, (value.identity,)
        reduced = super().reducer_override(value)
        if reduced is NotImplemented and isinstance(value, FunctionType | type):
            self._modules.add(value.__module__)
        elif isinstance(value, type(sys)):
            self._modules.add(value.__name__)
        return reduced

    def may_draw_numbers(self) -> bool:
        texts = [self.pickled, *self._broadcasts, *map(_own_source, self._modules)]
        return any(sign in text for text in texts for sign in _SIGNS_OF_CHANCE)


@cache
def _own_source(module: str) -> bytes:
    path = getattr(sys.modules.get(module), "__file__", None)
    return Path(path).read_bytes() if path and is_users_own(path) else b""
