"""What compiled code calls at run time for the rules that CPython keeps in its interpreter, with no function for them.

Where one of these raises, it does so by running the statement itself, so that the message is this Python's own.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from types import CellType, CodeType, FunctionType
from typing import Any, cast

UNBOUND = object()  # What an unbound variable is boxed as.
OWN_METHOD = object()  # In place of a method that the owner's built-in type has.


def pause() -> None:
    """Does nothing. Entering it lets CPython run signal handlers and other threads."""


def compile_pattern(given: str | re.Pattern[str], flags: int) -> tuple[re.Pattern[str], dict[str, int], bytes] | None:
    from mapfold.compiler.regex.program import program_of

    try:
        pattern = None if flags & re.DEBUG else re.compile(given, flags)
    except Exception:
        return None
    program = pattern and program_of(pattern)
    return (pattern, dict(pattern.groupindex), program) if pattern and program else None


def rematch(pattern: re.Pattern[str], text: str, mode: int) -> re.Match[str] | None:
    """Finds the object that an unboxed match stands for. See `Search::match`."""
    if mode < 3:
        return (pattern.match, pattern.fullmatch, pattern.search)[mode](text)
    return _all_matches(pattern, text)[mode - 3]


@lru_cache(maxsize=4)
def _all_matches(pattern: re.Pattern[str], text: str) -> list[re.Match[str]]:
    """A loop that needs one of these is likely to need them all."""
    return list(pattern.finditer(text))


def escaped_generator(error: BaseException) -> BaseException:
    """Gives what the caller of a generator sees, when this has been raised inside it."""
    if not isinstance(error, StopIteration):
        return error
    replacement = RuntimeError("generator raised StopIteration")
    replacement.__cause__ = replacement.__context__ = error
    return replacement


def report_unraisable(error: BaseException, name: str) -> None:
    """Reports an error from closing a generator, as dropping a real one would."""

    def failing() -> Iterator[None]:
        try:
            yield
        finally:
            raise error

    generator: Any = failing()
    generator.__qualname__ = name
    next(generator)


def close_delegate(iterator: Any) -> None:
    """Closes what a `yield from` was taking from, when its own generator is closed."""
    try:
        if close := getattr(iterator, "close", None):
            close()
    except BaseException as error:
        report_unraisable(error, getattr(iterator, "__qualname__", type(iterator).__qualname__))


def context_methods(manager: Any) -> tuple[Callable[..., Any], ...] | None:
    """Binds `__enter__` and `__exit__` as a `with` statement does. None if either is missing."""
    methods: list[Any] = []
    for name in ("__enter__", "__exit__"):
        found = next((vars(base)[name] for base in type(manager).__mro__ if name in vars(base)), UNBOUND)
        if found is UNBOUND:
            return None
        bind = getattr(type(found), "__get__", None)
        methods.append(bind(found, manager, type(manager)) if bind else found)
    return tuple(methods)


def make_function(
    code: CodeType,
    namespace: dict[str, Any],
    defaults: tuple[Any, ...] | None,
    keyword_defaults: Mapping[str, Any] | None,
    *cells: CellType,
) -> FunctionType:
    function = FunctionType(code, namespace, None, defaults, cells or None)
    function.__kwdefaults__ = cast("dict[str, Any] | None", keyword_defaults)
    return function


def replayed(keys: list[Any] | None) -> Callable[[Any], Any] | None:
    """A key function for a sort, which gives keys that have been worked out already."""
    upcoming = iter(keys or ())
    return None if keys is None else lambda _: next(upcoming)
