"""Pickles a job's code for its tasks. Every task unpickles its own copy, so none sees another's globals."""

from __future__ import annotations

import io
import linecache
import marshal
import pickle
from collections.abc import Iterator, Sequence
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

from mapfold.compiler.sent_sources import load_code
from mapfold.kernel.layout_tables import forget_layouts
from mapfold.kernel.misuse import function_name, type_name
from mapfold.kernel.pickling import CACHED_FUNCTION, CodePickler, dumps, name_class
from mapfold.plan.program import Program
from mapfold.runtime.task.broadcast import Broadcast
from mapfold.runtime.task.code.module_state import StateFinder
from mapfold.support.errors import UsageError


class Shipment:
    """One job's pickles, with the by-value classes and the broadcast values that they refer to."""

    def __init__(self, sends_sources: bool = False) -> None:
        self._sends_sources = sends_sources
        self._sources: dict[str, str] = {}
        forget_layouts()  # A module may have been reloaded since the last job's records were read.
        self.classes: dict[str, type] = {}
        self.broadcasts: dict[str, bytes | None] = {}  # Those met since the driver last emptied it.
        self.finder = StateFinder()
        self.imported: dict[
            int, Any
        ] = {}  # Classes and plain functions that travel by name, which is slow to find out.

    def source_of(self, path: str) -> str:
        """One object for each file or cell, so that a pickle holds it once. It is for the compiler."""
        if self._sends_sources and path not in self._sources:
            linecache.checkcache(path)
            self._sources[path] = "".join(linecache.getlines(path))
        return self._sources.get(path, "")

    def pack_data(self, data: Any) -> bytes:
        pickler = _Pickler(self)
        pickler.add(data)
        return pickler.buffer.getvalue()

    def pack_programs(self, programs: Sequence[Program]) -> list[bytes]:
        """Pickles the programs, after all else. Each carries all the job's classes, as its records may hold any."""
        picklers = [_Pickler(self) for _ in programs]
        for pickler, program in zip(picklers, programs, strict=True):
            pickler.add(program)
        state = self.finder.state()
        for pickler in picklers:
            pickler.add(state)
        for pickler in picklers:
            pickler.add(dict(self.classes))
        return [pickler.buffer.getvalue() for pickler in picklers]


class _Pickler(CodePickler):
    def __init__(self, shipment: Shipment) -> None:
        self.buffer = io.BytesIO()
        self._shipment = shipment
        super().__init__(self.buffer, pickle.HIGHEST_PROTOCOL)

    def add(self, value: Any) -> None:
        try:
            self.dump(value)
        except Exception as error:
            raise UsageError(
                f"the job cannot be sent to the workers: {_find_culprit(value, set()) or 'it'} cannot be pickled "
                f"({error}); create that object inside the function, or in setup()"
            ) from None

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self._shipment.imported:
            return NotImplemented
        if isinstance(value, CodeType):  # cloudpickle drops the file name, which a traceback needs.
            return load_code, (marshal.dumps(value), self._shipment.source_of(value.co_filename))
        if isinstance(value, Broadcast):
            self._shipment.broadcasts[value.identity] = value.pickled or self._shipment.broadcasts.get(value.identity)
            return Broadcast, (value.identity, None, value.classes)
        if not (callable(value) or isinstance(value, ModuleType)):
            return NotImplemented
        self._shipment.finder.notice(value)
        reduced = super().reducer_override(value)
        is_plain = isinstance(value, type) or (isinstance(value, FunctionType) and not value.__closure__)
        if is_plain and reduced is NotImplemented:
            self._shipment.imported[id(value)] = value
        elif isinstance(value, type) and value.__module__ != "builtins":
            self._shipment.classes[name_class(value)] = value
            _keep_slots(value, reduced)
        return reduced


def _keep_slots(cls: type, reduced: Any) -> None:
    """Gives the copy of a class its slots, which cloudpickle leaves out. The original could not load its instances."""
    if issubclass(cls, tuple):  # Its slots are empty, and NamedTuple refuses them.
        return
    if "__slots__" in vars(cls) and reduced[0].__name__ == "_make_skeleton_class":
        _, _, _, namespace, *_ = reduced[1]
        namespace["__slots__"] = vars(cls)["__slots__"]


def _find_culprit(value: Any, seen: set[int]) -> str | None:
    """Names the innermost variable that keeps a function from being pickled."""
    seen.add(id(value))
    for name, part in _parts(value):
        if id(part) in seen:
            continue
        try:
            dumps(part)
        except Exception:
            own = f"`{name}`, a {type_name(part)} that {function_name(value)}() uses," if name else None
            return _find_culprit(part, seen) or own
    return None


def _parts(value: Any) -> Iterator[tuple[str | None, Any]]:
    if isinstance(value, FunctionType):
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        yield from ((name, cell.cell_contents) for name, cell in cells)
        yield from ((name, value.__globals__[name]) for name in value.__code__.co_names if name in value.__globals__)
    elif isinstance(value, CACHED_FUNCTION):
        yield None, value.__wrapped__
    elif isinstance(value, partial):
        yield from ((None, part) for part in (value.func, *value.args))
    elif isinstance(value, tuple):
        yield from ((None, part) for part in value)
