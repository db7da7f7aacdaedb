"""Iterators of `itertools`, for a loop that takes one at once.

Some are producers over another producer. The others are written as generators, and apply only to arguments that are
tuples, lists or text, in which the real one finds nothing to refuse.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from mapfold.compiler import csv_rows
from mapfold.compiler.code import Constant, Consumer, Label, Operand, Pack, Producer
from mapfold.compiler.frontend import calls, expressions, functions, hints, libraries, loops
from mapfold.compiler.frontend.builder import Builder, kept


def _chain(first: Iterable[Any], second: Iterable[Any], third: Iterable[Any] = ()) -> Iterator[Any]:
    for items in (first, second, third):
        for item in items:  # noqa: UP028  `yield from` would close what it takes from.
            yield item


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
    itertools.product: _product,
    itertools.combinations: _pairs,
}


def is_producer(hint: Any) -> bool:
    return hint is itertools.pairwise or hint is itertools.islice or hint is hints.FROM_ITERABLE


def producer_for(builder: Builder, node: ast.Call, hint: Any, then: loops.Then) -> Callable[[], None] | None:
    """Gives what writes the evaluation of the arguments, and calls `then`."""
    is_bounded = len(node.args) == 2 and isinstance(node.args[1], ast.Constant) and type(node.args[1].value) is int
    is_bounded = is_bounded and ast.literal_eval(node.args[1]) < 2**31
    if node.keywords or not is_producer(hint) or (not is_bounded if hint is itertools.islice else len(node.args) != 1):
        return None
    produce = _islice if hint is itertools.islice else _pairwise if hint is itertools.pairwise else _flatten
    return lambda: loops.iterable(
        builder, node.args[0], node, lambda inner: then(partial(produce, builder, node, inner))
    )


def _pairwise(builder: Builder, node: ast.Call, inner: Producer, consumer: Consumer) -> None:
    builder.emit("clear", operands=[earlier := builder.register()])

    def pair(item: Operand) -> None:
        later = builder.copy(item)
        builder.emit("jump_if_unbound", earlier, to=(done := Label()))
        consumer(Pack([earlier, later]))
        builder.place(done)
        builder.move(earlier, later)

    inner(pair)


def _islice(builder: Builder, node: ast.Call, inner: Producer, consumer: Consumer) -> None:
    outside, done, most = builder.block, Label(), expressions.value(builder, node.args[1])
    builder.move(left := builder.register(), most)

    def count(item: Operand) -> None:
        consumer(item)
        builder.move(left, expressions.binary(builder, node, ast.Sub, left, Constant(1)))
        expressions.jump_by_truth(builder, node, left, True, go_on := Label())
        builder.unwind(outside)
        builder.jump(done)
        builder.place(go_on)

    expressions.jump_by_truth(builder, node, most, False, done)
    inner(count)
    builder.place(done)


def _flatten(builder: Builder, node: ast.Call, inner: Producer, consumer: Consumer) -> None:
    inner(lambda items: loops.Walk(builder, node).over(items)(consumer))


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
    if named or (arguments := body.bind(positional, {})) is None:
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
    arguments = body.bind([*positional, *rest], {})

    def guard(other: Label) -> None:
        builder.emit("jump_unless_is", callee, Constant(hint), to=other)
        if is_list:
            builder.emit("jump_unless_list", kept(positional[0]), to=other)

    return calls.Target(body, arguments, guard) if arguments else None
