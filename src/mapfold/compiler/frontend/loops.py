"""Loops, and what they can take their items from without an iterator object.

A producer writes a loop: it is called with a consumer, which writes the code for one item. Generators, generator
expressions, `map`, `filter`, `zip` and `enumerate` become producers when a loop takes them at once, so a chain of them
is one loop. The code after a failed guard needs a loop of its own, so whoever wants a producer passes a function that
may be called twice.
"""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from mapfold.compiler import support
from mapfold.compiler.code import (
    NONE,
    NOTHING,
    THROWN,
    UNKNOWN,
    Constant,
    Consumer,
    Label,
    Operand,
    Pack,
    Producer,
    Register,
)
from mapfold.compiler.frontend import calls, consumers, expressions, functions, hints, iterators, statements
from mapfold.compiler.frontend.analysis import Comprehension
from mapfold.compiler.frontend.builder import Builder, Python, kept
from mapfold.compiler.frontend.scopes import Scope

Then = Callable[[Producer], None]

# How an iterator walks, as in machine/iteration.hpp.
_BACKWARD = 1
_VIEWS = {"keys": 2, "values": 3, "items": 4}
_ITER = Constant(iter)
_FRAME_NAMES = {ast.ListComp: "<listcomp>", ast.SetComp: "<setcomp>", ast.DictComp: "<dictcomp>"}


class Walk:
    """A producer that has an iterator, in three registers."""

    def __init__(self, builder: Builder, node: ast.AST | None) -> None:
        self._builder, self._node = builder, node
        self.iterator, _, _ = builder.register(), builder.register(), builder.register()
        self.returned: Register | None = None  # Takes what a generator returns.

    def over(self, iterable: Operand, python: Python | None = None) -> Walk:
        python = python or Python("return _1(_0)", [iterable, _ITER], self._node)
        self._builder.emit("iterate", iterable, out=self.iterator, python=python)
        return self

    def advance(self, item: Register, found: Label) -> None:
        """Goes to the label with the next item, or else falls through."""
        returned, position = self.returned or NOTHING, Python("", (), self._node)
        self._builder.emit(
            "next", self.iterator, returned, out=item, to=found, number=int(bool(self.returned)), python=position
        )

    def __call__(self, consumer: Consumer, before_each: Callable[[Register], None] | None = None) -> None:
        builder, found, test = self._builder, Label(), Label()
        item = builder.temporary()
        with builder.cleaning_up(partial(functions.release, builder, [self.iterator.number])):
            builder.jump(test)
            builder.place(found)
            first = builder.position()
            consumer(item)
            item = builder.without_first_move(first, item)
            only = builder.only_instruction(first)
            builder.place(test)
            if before_each:
                before_each(self.iterator)
            elif only and only.operation == "emit_pair" and only.a == item.number != only.b and not only.c:
                builder.emit("emit_pairs", self.iterator, out=item, b=only.b, fails_to=only.fails_to)
            self.advance(item, found)


def each(builder: Builder, node: ast.expr, consumer: Consumer, at: ast.AST) -> None:
    def then(producer: Producer) -> None:
        producer(consumer)

    iterable(builder, node, at, then)


def is_producer(scope: Scope, node: ast.expr) -> bool:
    """Whether a loop over the expression is likely to need no object for it."""
    if not isinstance(node, ast.Call):
        return isinstance(node, ast.GeneratorExp)
    if not _has_plain_arguments(node):
        return _is_transposition(scope, node)
    hint = hints.of_expression(scope, node.func)
    if hint is UNKNOWN or hint is re.finditer:
        return _is_view(node) or getattr(node.func, "attr", None) == "finditer"
    return (
        any(hint is known for known in (range, reversed, enumerate, zip, map, filter))
        or bool(iterators.model_of(hint))
        or iterators.is_producer(hint)
        or hints.is_generator(hint)
    )


def iterable(builder: Builder, node: ast.expr, at: ast.AST, then: Then) -> None:
    """Evaluates the expression as far as `iter` would, and calls `then` with a producer of its items."""
    if isinstance(node, ast.GeneratorExp):
        scope = builder.scope
        iterable(
            builder,
            node.generators[0].iter,
            node,
            lambda first: then(partial(_generate, builder, scope, node, at, first)),
        )
    elif (
        isinstance(node, ast.Call)
        and builder.speculates
        and is_producer(builder.scope, node)
        and not _is_walk(builder.scope, node)
    ):
        _producing_call(builder, node, at, then)
    elif builder.scope.is_engine and type(fixed := hints.of_setting(builder.scope, node)) is tuple:
        then(lambda consumer: [consumer(Pack(list(map(Constant, item)))) for item in fixed])
    else:
        then(walk(builder, node, at))


def walk(builder: Builder, node: ast.expr, at: ast.AST) -> Walk:
    made = Walk(builder, at)
    if not (isinstance(node, ast.Call) and _is_walk(builder.scope, node)):
        members = expressions.constant_set(builder, node)
        return made.over(expressions.value(builder, node) if members is None else Constant(members))
    fields: dict[str, Any] = {"out": made.iterator}
    hint = hints.of_expression(builder.scope, node.func)
    if node.args and isinstance(star := node.args[0], ast.Starred):
        callee = builder.whole(expressions.value(builder, node.func))
        builder.emit("list_values", expressions.value(builder, star.value), out=(rows := builder.temporary()))
        python = Python("return _0(_1(*_2))", [_ITER, callee, rows], node)
        builder.emit("iterate_columns", rows, callee=callee, expected=zip, python=python, **fields)
        return made
    if hint is range or hint is reversed or hint is re.finditer:
        callee = builder.whole(expressions.value(builder, node.func))
        given = [builder.whole(expressions.value(builder, argument)) for argument in node.args]
        listed = ", ".join(f"_{place + 2}" for place in range(len(given)))
        python = Python(f"return _0(_1({listed}))", [_ITER, callee, *given], node)
        fields |= {"callee": callee, "expected": hint, "python": python}
        if hint is range:
            builder.emit("iterate_range", operands=given, **fields)
        elif hint is reversed:
            builder.emit("iterate_view", *given, number=_BACKWARD, **fields)
        else:
            builder.emit("iterate_matches", *given, number=1, **fields)
        return made
    assert isinstance(node.func, ast.Attribute)
    owner, name = builder.whole(expressions.value(builder, node.func.value)), node.func.attr
    method = calls.find_method(builder, node.func, owner, name) if node.args else calls.OWN_METHOD
    given = [builder.whole(expressions.value(builder, argument)) for argument in node.args]
    python = calls.method_fallback(node, method, owner, name, given, {})
    python = Python(
        f"return _{len(python.arguments)}({str(python.body).removeprefix('return ')})", [*python.arguments, _ITER], node
    )
    fields |= {"callee": method, "expected": support.OWN_METHOD, "python": python}
    builder.emit(
        "iterate_view" if name in _VIEWS else "iterate_matches", owner, *given, number=_VIEWS.get(name, 0), **fields
    )
    return made


def guarded(
    builder: Builder, guard: Callable[[Label], object] | None, fast: Callable[[], None], generic: Callable[[], None]
) -> None:
    """As `calls.either`, for code with no result."""
    if guard is None:
        fast()
        return
    other, done, free = Label(), Label(), builder.free
    guard(other)
    fast()
    builder.place(done)
    with builder.cold(other, is_generic=True):
        builder.free = free
        generic()
        builder.jump(done)


def generator_of(
    builder: Builder, target: calls.Target, call: ast.AST | None, shown_at: ast.AST | None = None
) -> Producer:
    # The consumer may assign the caller's variables while the generator is suspended.
    arguments = {
        name: given if builder.scope.is_engine else _own(builder, given) for name, given in target.arguments.items()
    }
    return lambda consumer: functions.run_generator(builder, target.body, arguments, call, consumer, shown_at)


def comprehension(builder: Builder, node: ast.ListComp | ast.SetComp | ast.DictComp) -> Operand:
    made, enclosing = builder.temporary(), builder.scope

    def add() -> None:
        if isinstance(node, ast.DictComp):
            key, content = expressions.value(builder, node.key), expressions.value(builder, node.value)
            builder.compute("set_item", node, "_0[_1] = _2", kept(made), key, content)
        else:
            name = "append" if isinstance(node, ast.ListComp) else "add"
            calls.builtin_method(builder, node, name, kept(made), expressions.value(builder, node.elt))

    def then(first: Producer) -> None:
        builder.emit(
            {ast.ListComp: "make_list", ast.SetComp: "make_set", ast.DictComp: "make_dict"}[type(node)], out=made
        )
        name = _FRAME_NAMES[type(node)] if sys.version_info < (3, 12) else None
        scope = functions.inner_scope(enclosing, builder.scope, node, name)
        with functions.running(builder, scope, node, {}, node, functions.Activation(builder, None)):
            _nest(builder, node, node.generators, first, add)

    iterable(builder, node.generators[0].iter, node, then)
    builder.place(Label())  # The result has not just been written.
    return made


def yield_from(builder: Builder, node: ast.YieldFrom) -> Operand:
    activation, result = builder.scope.activation, builder.temporary()
    assert activation
    give = partial(functions.give, builder, activation)

    def then(producer: Producer) -> None:
        builder.move(result, NONE)
        if not isinstance(producer, Walk):
            returned = producer(give)
            builder.move(result, returned if isinstance(returned, Register) else NONE)
            return

        def close() -> None:
            builder.python(node, support.close_delegate, producer.iterator, is_expected_to_run=False)

        def give_or_close(item: Operand) -> None:
            with builder.within(builder.inner(failed := Label(), leave=close)):
                give(item)
            with builder.cold(failed):
                close()
                builder.jump(builder.block.handler)

        producer.returned = result
        producer(give_or_close)

    iterable(builder, node.value, node, then)
    builder.place(Label())
    return result


def _own(builder: Builder, given: Operand) -> Operand:
    if isinstance(given, Pack):
        return Pack([_own(builder, each) for each in given.items])
    if isinstance(given, Constant) or given.is_temporary:
        return given
    builder.emit("move", given, out=(copy := builder.temporary()))
    copy.hint, copy.likely_type = given.hint, given.likely_type
    return copy


def _has_plain_arguments(node: ast.Call) -> bool:
    return not any(isinstance(each, ast.Starred) for each in node.args) and all(each.arg for each in node.keywords)


def _is_view(node: ast.Call) -> bool:
    return isinstance(node.func, ast.Attribute) and node.func.attr in _VIEWS and not node.args


def _is_transposition(scope: Scope, node: ast.Call) -> bool:
    is_one_star = len(node.args) == 1 and isinstance(node.args[0], ast.Starred) and not node.keywords
    return is_one_star and hints.of_expression(scope, node.func) is zip


def _is_walk(scope: Scope, node: ast.Call) -> bool:
    """Whether an instruction starts an iterator for the call, with the real call as its fallback."""
    if node.keywords or not _has_plain_arguments(node):
        return _is_transposition(scope, node)
    hint, count = hints.of_expression(scope, node.func), len(node.args)
    if hint is UNKNOWN:
        return _is_view(node) or (isinstance(node.func, ast.Attribute) and node.func.attr == "finditer" and count == 1)
    return (
        (hint is range and 1 <= count <= 3) or (hint is reversed and count == 1) or (hint is re.finditer and count == 2)
    )


def _producing_call(builder: Builder, node: ast.Call, at: ast.AST, then: Then) -> None:
    hint = hints.of_expression(builder.scope, node.func)
    fast = _builtin_producer(builder, node, hint, then)
    if not fast and not hints.is_generator(hint) and not iterators.model_of(hint):
        then(walk(builder, node, at))
        return
    callee = expressions.value(builder, node.func)
    if fast:
        callee.hint = hint

        def generic() -> None:
            then(Walk(builder, at).over(calls.call_python(builder, node, callee, *calls.arguments(builder, node))))

        guarded(builder, calls.identity_guard(builder, callee), fast, generic)
        return
    positional, named = calls.arguments(builder, node)

    def unknown() -> None:
        then(Walk(builder, at).over(calls.call_python(builder, node, callee, positional, named)))

    if model := iterators.model_of(hint):
        target = iterators.target_of(builder, functions.Body(model), callee, hint, positional, named)
    else:
        target = calls.resolve(builder, callee, positional, named)
    if target and target.body.is_generator:
        found = target
        guarded(builder, found.guard, lambda: then(generator_of(builder, found, at, node if model else None)), unknown)
    else:
        unknown()


def _builtin_producer(builder: Builder, node: ast.Call, hint: Any, then: Then) -> Callable[[], None] | None:
    given = calls.arguments_of(node)
    if hint is zip and node.args and not node.keywords:
        return partial(_zip, builder, node, then)
    if hint is enumerate and node.args and len(given) <= 2 and all(each.arg == "start" for each in node.keywords):
        start = given[1] if given[1:] else ast.Constant(0)
        if isinstance(start, ast.Constant) and type(start.value) is int:
            return partial(_enumerate, builder, node, start.value, then)
    if (hint is map or hint is filter) and len(node.args) == len(given) == 2:
        is_truth = hint is filter and isinstance(given[0], ast.Constant) and given[0].value is None
        if is_truth or hint is map or consumers.is_likely_callable(builder.scope, given[0]):
            return partial(_map_or_filter, builder, node, hint is map, is_truth, then)
    return iterators.producer_for(builder, node, hint, then)


def _zip(builder: Builder, node: ast.Call, then: Then) -> None:
    # Every argument is evaluated before any is iterated, which is the same unless one has an effect on another.
    given = [builder.whole(expressions.value(builder, each)) for each in node.args]
    first, *others = [Walk(builder, node).over(each) for each in given]

    def produce(consumer: Consumer) -> None:
        done = Label()

        def take_others(item: Operand) -> None:
            items = [item]
            for other in others:
                other.advance(taken := builder.temporary(), found := Label())
                builder.jump(done)
                builder.place(found)
                items.append(taken)
            consumer(Pack(items))

        with builder.cleaning_up(
            partial(functions.release, builder, [each.iterator.number for each in (first, *others)])
        ):
            first(take_others)
            builder.place(done)

    then(produce)


def _enumerate(builder: Builder, node: ast.Call, start: int, then: Then) -> None:
    def produce(inner: Producer, consumer: Consumer) -> None:
        builder.move(count := builder.register(), Constant(start - 1))

        def number(item: Operand) -> None:
            builder.move(count, expressions.binary(builder, node, ast.Add, count, Constant(1)))
            consumer(Pack([count, item]))

        inner(number)

    iterable(builder, node.args[0], node, lambda inner: then(partial(produce, inner)))


def _map_or_filter(builder: Builder, node: ast.Call, is_map: bool, is_truth: bool, then: Then) -> None:
    function = (
        (lambda item: item) if is_truth else consumers.function_of(builder, node.args[0], node, may_be_none=not is_map)
    )

    def produce(inner: Producer, consumer: Consumer) -> None:
        outside, done = builder.block, Label()

        def take(item: Operand) -> None:
            failed, skip = Label(), Label()
            item = item if is_map else kept(builder.whole(item))
            with builder.within(builder.inner(failed)):
                result = function(item)
                if not is_map:
                    expressions.jump_by_truth(builder, node, result, False, skip)
            with builder.cold(failed):
                # To whatever reads from `map`, this looks like its end.
                builder.emit("jump_unless_caught", THROWN, Constant(StopIteration), to=builder.block.handler)
                builder.unwind(outside)
                builder.jump(done)
            consumer(result if is_map else item)
            builder.place(skip)

        inner(take)
        builder.place(done)

    iterable(builder, node.args[1], node, lambda inner: then(partial(produce, inner)))


def _generate(
    builder: Builder, enclosing: Scope, node: ast.GeneratorExp, at: ast.AST, first: Producer, consumer: Consumer
) -> None:
    scope, activation = (
        functions.inner_scope(enclosing, builder.scope, node, "<genexpr>"),
        functions.Activation(builder, None),
    )
    with functions.generating(builder, scope, node, {}, at, activation, consumer):
        _nest(
            builder,
            node,
            node.generators,
            first,
            lambda: functions.give(builder, activation, expressions.value(builder, node.elt)),
        )


def _nest(
    builder: Builder,
    node: Comprehension,
    clauses: Sequence[ast.comprehension],
    producer: Producer,
    innermost: Callable[[], None],
) -> None:
    def take(item: Operand) -> None:
        skip = Label()
        statements.assign(builder, clauses[0].target, item)
        for condition in clauses[0].ifs:
            expressions.branch(builder, condition, False, skip)
        if clauses[1:]:
            iterable(builder, clauses[1].iter, node, lambda inner: _nest(builder, node, clauses[1:], inner, innermost))
        else:
            innermost()
        builder.place(skip)

    producer(take)
