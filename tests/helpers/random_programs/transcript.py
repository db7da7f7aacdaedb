"""Runs a program, and records everything that could tell two executors apart."""

import gc
import linecache
import sys
import traceback
import warnings
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from enum import Enum
from functools import lru_cache, partial
from itertools import islice
from types import FunctionType, ModuleType, SimpleNamespace

MODULE = "random_program"
# These have frames of their own only before Python 3.12.
INLINED = {"<listcomp>", "<setcomp>", "<dictcomp>"}


def observe(source: str, filename: str, run) -> list:
    """The transcript of calling `run(main)` on each of the program's records. Its entries are, in order:

    - for each record, `("output", snapshot, length of LOG)` for each output, then `("end", length of LOG)` or
      `("error", type, message, type of cause, type of context, whether the context is hidden, traceback)`;
    - `("log", entry)` for each entry of LOG, which also gets printed text and errors in finalizers;
    - `("global", name, snapshot)` for each global.
    """
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    with warnings.catch_warnings(action="ignore"), _no_collection():
        return _transcript(_compile(source, filename), run)


@lru_cache(maxsize=1)
def _compile(source, filename):
    return compile(source, filename, "exec", dont_inherit=True)


@contextmanager
def _no_collection():
    """Keeps the cycle collector from running a generator's finally block at an arbitrary moment."""
    enabled, hook = gc.isenabled(), sys.unraisablehook
    gc.disable()
    try:
        yield
    finally:
        # What the program left behind is finalized now, or it would print into the next transcript.
        sys.unraisablehook = lambda unraisable: None
        with redirect_stdout(None):
            gc.collect(0)
        sys.unraisablehook = hook
        if enabled:
            gc.enable()


def _transcript(code, run):
    namespace, entries, filename = {"__name__": MODULE}, [], code.co_filename
    exec(code, namespace)
    log, function = namespace["LOG"], run(namespace["main"])
    sys.unraisablehook = lambda unraisable: log.append(("unraisable", unraisable.exc_type.__name__))
    with redirect_stdout(SimpleNamespace(write=lambda text: log.append(("printed", text)), flush=lambda: None)):
        for record in namespace["RECORDS"]:
            try:
                for output in function(record):
                    entries.append(("output", _snapshot(output, {}, filename), len(log)))
                    del output
                entries.append(("end", len(log)))
            except Exception as error:
                entries.append(_describe(error, filename))
        entries += [("log", entry) for entry in log]
        for name, value in list(namespace.items()):
            if name != "LOG" and not name.startswith("__") and not isinstance(value, ModuleType):
                entries.append(("global", name, _snapshot(value, {}, filename)))
    return entries


def _describe(error, filename):
    places = []
    for frame, line in traceback.walk_tb(error.__traceback__):
        place = frame.f_code.co_name, line
        if frame.f_code.co_filename == filename and place[0] not in INLINED and places[-1:] != [place]:
            places.append(place)
    if isinstance(error, UnboundLocalError) and sys.version_info < (3, 12) and places:
        # Once code is warm, 3.11 fuses a load with the instruction before it, and reports that one's line.
        places[-1] = places[-1][0], None
    # Comparing lists that contain themselves overflows the stack, and the message depends on its depth.
    message = "" if isinstance(error, RecursionError) else str(error)
    cause, context = (None if other is None else type(other).__name__ for other in (error.__cause__, error.__context__))
    return "error", type(error).__name__, message, cause, context, error.__suppress_context__, tuple(places)


def _snapshot(value, seen, filename):
    """Nested tuples that are equal only for the same types, values, order and aliasing. Iterators are consumed."""
    kind = type(value)
    name = kind.__name__

    def each(items):
        return tuple([_snapshot(item, seen, filename) for item in items])

    if value is None or kind in (bool, int, str, bytes):
        return name, value
    if isinstance(value, int | float | str | bytes | Enum):
        return name, repr(value)
    if isinstance(value, tuple | frozenset):
        return name, *each(value)
    if isinstance(value, FunctionType):
        return name, value.__qualname__
    if isinstance(value, partial):
        return name, *each([value.func, value.args, value.keywords])
    if isinstance(value, type):
        attributes = vars(value).items() if value.__module__ == MODULE else ()
        return "class", value.__name__, *[(key, item) for key, item in attributes if type(item) is int]
    if not isinstance(value, list | set | dict | deque | bytearray | Iterator) and kind.__module__ != MODULE:
        return name, repr(value)
    if id(value) in seen:
        return "alias", seen[id(value)][0]
    seen[id(value)] = len(seen), value  # Holding the value keeps its address from being used again.
    if isinstance(value, defaultdict):
        return name, *each([value.default_factory, *value.items()])
    if isinstance(value, dict):
        return name, *each(value.items())
    if isinstance(value, list | set | deque | bytearray):
        return name, *each(value)
    if kind.__module__ == MODULE:
        return name, *each(vars(value).items())
    items = []
    try:
        for item in islice(value, 50):
            items.append(_snapshot(item, seen, filename))
    except Exception as error:
        items.append(_describe(error, filename))
    return name, *items
