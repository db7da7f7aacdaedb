"""Iterators of `itertools`, written as generators so that a loop over one can be compiled.

Each applies only to arguments that are tuples, lists or text, for which the real one has nothing to refuse.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from mapfold.compiler import csv_rows
from mapfold.compiler.code import Constant, Label, Operand
from mapfold.compiler.frontend import calls, functions, libraries
from mapfold.compiler.frontend.builder import Builder, kept


def _chain(first: Iterable[Any], second: Iterable[Any], third: Iterable[Any] = ()) -> Iterator[Any]:
    for items in (first, second, third):
        for item in items:  # noqa: UP028  `yield from` would close what it takes from.
            yield item


def _pairwise(items: Iterable[Any]) -> Iterator[Any]:
    is_first, earlier = True, None
    for item in items:
        if not is_first:
            yield earlier, item
        is_first, earlier = False, item


def _product(first: Iterable[Any], second: Iterable[Any]) -> Iterator[Any]:
    lefts, rights = list(first), list(second)
    for left in lefts:
        for right in rights:
            yield left, right


def _pairs(items: Iterable[Any], size: int) -> Iterator[Any]:
    pool = list(items)
    for first in range(len(pool)):
        for second in range(first + 1, len(pool)):
            yield pool[first], pool[second]


_MODELS = {
    itertools.chain: _chain,
    itertools.pairwise: _pairwise,
    itertools.product: _product,
    itertools.combinations: _pairs,
}


def model_of(hint: Any) -> Any:
    if libraries.is_csv_reader(hint):
        return csv_rows.rows_of
    return next((model for real, model in _MODELS.items() if hint is real), None)


def target_of(
    builder: Builder,
    body: functions.Body,
    callee: Operand,
    hint: Any,
    positional: Sequence[Operand],
    named: calls.Named,
) -> calls.Target | None:
    if libraries.is_csv_reader(hint):
        return _csv_target(builder, callee, hint, positional, named)
    iterables = positional[:1] if hint is itertools.combinations else positional
    if hint is itertools.combinations and not all(
        isinstance(size, Constant) and repr(size.hint) == "2" for size in positional[1:]
    ):
        return None
    if named or (arguments := body.bind(builder, positional, {})) is None:
        return None

    def guard(other: Label) -> None:
        builder.emit("jump_unless_is", callee, Constant(hint), to=other)
        for each in iterables:
            builder.emit("jump_unless_plain_iterable", kept(each), to=other)

    return calls.Target(body, arguments, guard)


def _csv_target(
    builder: Builder, callee: Operand, hint: Any, positional: Sequence[Operand], named: calls.Named
) -> calls.Target | None:
    if len(positional) != 1 or not (rest := libraries.csv_arguments(named)):
        return None
    is_list = positional[0].likely_type is list
    model: Any = csv_rows.rows_of_list if is_list else csv_rows.rows_of
    body = functions.Body(model)
    arguments = body.bind(builder, [*positional, *rest], {})

    def guard(other: Label) -> None:
        builder.emit("jump_unless_is", callee, Constant(hint), to=other)
        if is_list:
            builder.emit("jump_unless_list", kept(positional[0]), to=other)

    return calls.Target(body, arguments, guard) if arguments else None
