"""Compiles the body of a function, a generator or a comprehension in place of its call.

A generator has no object. Its consumer, which is a function that writes the code for one item, is called at each
`yield`. If the consumer leaves early, by a jump or an exception, the generator is closed as CPython would close it.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import FunctionType

from mapfold.compiler import support
from mapfold.compiler.code import (
    NONE,
    THROWN,
    Constant,
    Consumer,
    Label,
    Operand,
    Pack,
    Register,
    Unsupported,
)
from mapfold.compiler.frontend import expressions, scopes, statements
from mapfold.compiler.frontend.analysis import Function, ScopeNode, analyzed
from mapfold.compiler.frontend.builder import Block, Builder, kept, registers_in
from mapfold.compiler.frontend.hints import Closure, builtins_of
from mapfold.compiler.frontend.scopes import Scope
from mapfold.compiler.frontend.sources import Definition
from mapfold.compiler.frontend.stubs import Frame
from mapfold.support.user_modules import PACKAGE

_DEEPEST = 12
_RECURSIONS = 3  # A recursive function is compiled this many levels deep, which is as deep as most records go.
_BUNDLED_JOBS = PACKAGE + "jobs"


class Activation:
    """A running function, as its `return` and `yield` statements need it."""

    def __init__(self, builder: Builder, result: Register | None) -> None:
        self.outside = builder.block
        self.done = Label()
        self.result = result
        self.consumer: Consumer | None = None
        self.consumer_owner = builder.owner
        self.pending: Register | None = None  # The consumer's exception, while the generator is being closed.
        self.closing: Register | None = None  # Unbound, or which of `after_closing` to go to.
        self.after_closing: list[Label] = []
        self.ignores_closing = Label()


class Body:
    """Something that can be compiled in place: a function's tree, and the scope that it would run in."""

    def __init__(self, target: FunctionType | Closure) -> None:
        self._target = target
        if isinstance(target, Closure):
            self.tree, self.node = target.scope.tree, target.node
        elif type(target.__globals__) is not dict or type(builtins_of(target)) is not dict:
            raise Unsupported("its globals are not a plain dictionary")
        else:
            self.tree = analyzed(target.__code__)
            self.node = self.tree.node
        self.is_generator = self.tree.names(self.node).is_generator

    def fits_in(self, scope: Scope) -> bool:
        is_live = not isinstance(self._target, Closure) or self._target.scope.is_open
        most_nested = 1 if isinstance(self._target, Closure) else _RECURSIONS
        return is_live and len(scope.callers) < _DEEPEST and scope.callers.count(self.node) < most_nested

    def scope(self, caller: Scope) -> Scope:
        if isinstance(self._target, Closure):
            return inner_scope(self._target.scope, caller, self.node, getattr(self.node, "name", "<lambda>"))
        return outer_scope(self._target, self.tree, caller)

    def bind(self, positional: Sequence[Operand], named: Mapping[str, Operand]) -> dict[str, Operand] | None:
        """Matches arguments with parameters. None if they do not fit, or need a dictionary."""
        given, target = self.node.args, self._target
        is_real = isinstance(target, FunctionType)
        places = [parameter.arg for parameter in (*given.posonlyargs, *given.args)]
        keywords = [parameter.arg for parameter in (*given.args, *given.kwonlyargs)]
        bound = dict(zip(places, positional, strict=False))
        if given.kwarg or (len(positional) > len(places) and not given.vararg):
            return None
        if any(name in bound or name not in keywords for name in named):
            return None
        defaults = (
            dict(zip(places[::-1], (getattr(target, "__defaults__", None) or ())[::-1], strict=False))
            if is_real
            else {}
        )
        defaults |= (getattr(target, "__kwdefaults__", None) or {}) if is_real else {}
        bound = {name: Constant(value) for name, value in defaults.items()} | bound | dict(named)
        if given.vararg:
            bound[given.vararg.arg] = Pack(positional[len(places) :])
        return bound if bound.keys() == set(self.tree.names(self.node).parameters) else None


def outer_scope(function: FunctionType, tree: Function, caller: Scope) -> Scope:
    code = function.__code__
    is_engine = code.co_filename.startswith(PACKAGE) and not code.co_filename.startswith(_BUNDLED_JOBS)
    scope = Scope(Frame(code.co_filename, code.co_name, code.co_qualname, function.__globals__), tree.node, is_engine)
    scope.function, scope.tree, scope.callers = function, tree, (*caller.callers, tree.node)
    return scope


def inner_scope(enclosing: Scope, caller: Scope, node: ScopeNode, name: str | None) -> Scope:
    """`name` is None for a comprehension that this Python gives no frame."""
    frame = enclosing.frame
    if name:
        frame = frame._replace(name=name, qualified_name=f"{frame.qualified_name}.<locals>.{name}")
    scope = Scope(frame, node, enclosing.is_engine)
    scope.function, scope.tree, scope.callers = enclosing.function, enclosing.tree, (*caller.callers, node)
    scope.enclosing, scope.shown_at = enclosing, enclosing.shown_at
    return scope


@contextmanager
def running(
    builder: Builder,
    scope: Scope,
    node: ScopeNode,
    arguments: Mapping[str, Operand],
    call: ast.AST | None,
    activation: Activation,
) -> Iterator[list[int]]:
    """The frame around a body. Gives the registers that it lets go of when it ends, which are filled in then."""
    owned = [each.number for argument in arguments.values() for each in registers_in(argument) if each.is_temporary]
    released: list[int] = []
    first, outer_high_water, builder.high_water = builder.free, builder.high_water, builder.free
    failed = Label()
    scope.activation = activation
    with builder.within(builder.inner(failed, scope=scope, leave=lambda: release(builder, released))):
        scopes.declare(builder, scope, node, arguments)
        if activation.closing:
            builder.emit("clear", operands=[activation.closing])
        yield released
    scope.is_open = False
    spared, released[:] = set(released), []
    released += [number for number in (*owned, *range(first, builder.high_water)) if number not in spared]
    builder.high_water = max(builder.high_water, outer_high_water)
    if not scope.is_engine:
        release(builder, released)
    builder.place(activation.done)
    with builder.cold(failed):
        release(builder, released)
        if activation.consumer:
            builder.move(THROWN, builder.python(call, support.escaped_generator, THROWN))
        if activation.closing:
            _end_closing(builder, scope, activation, released)
        if scope.frame is builder.scope.frame or scope.shown_at:
            builder.jump(builder.block.handler)
        else:
            builder.rethrow_through(call)


def release(builder: Builder, registers: list[int]) -> None:
    """The list may be filled in later."""
    builder.emit("release").operands = registers


def run_function(
    builder: Builder, body: Body, arguments: Mapping[str, Operand], call: ast.AST | None, result: Register | None
) -> Operand:
    """Gives what the function returns, in `result` if there is one."""
    scope, node = body.scope(builder.scope), body.node
    returns = scope.tree.names(node).returns
    last = node.body[-1] if isinstance(node, ast.FunctionDef) else None
    # With one way out, the value can stay where it is, and a tuple need not be made.
    has_one_exit = last is None or returns == [last]
    activation = Activation(builder, result or (None if has_one_exit else builder.temporary()))
    value: Operand = NONE
    with running(builder, scope, node, arguments, call, activation) as spared:
        if isinstance(node, ast.Lambda):
            value = expressions.value(builder, node.body)
        else:
            statements.run(builder, node.body[:-1] if has_one_exit else node.body)
            if has_one_exit and returns[0].value:
                value = expressions.value(builder, returns[0].value)
        if activation.result:
            builder.move(activation.result, value)
            activation.result.likely_type = activation.result.likely_type or (
                value.likely_type if has_one_exit else None
            )
        else:
            spared += [register.number for register in registers_in(value)]
    return activation.result or (kept(value) if isinstance(value, Pack) else value)


def run_generator(
    builder: Builder,
    body: Body,
    arguments: Mapping[str, Operand],
    call: ast.AST | None,
    consumer: Consumer,
    shown_at: ast.AST | None = None,
) -> Operand:
    """Gives what the generator returns."""
    scope, node = body.scope(builder.scope), body.node
    if shown_at:
        scope.frame, scope.shown_at, scope.is_engine = (
            builder.scope.frame,
            builder.scope.shown_at or shown_at,
            builder.scope.is_engine,
        )
    names = scope.tree.names(node)
    has_result = any(statement.value for statement in names.returns) or isinstance(node, ast.Lambda)
    activation = Activation(builder, builder.temporary() if has_result else None)
    with generating(builder, scope, node, arguments, call, activation, consumer):
        value: Operand = NONE
        if isinstance(node, ast.Lambda):
            value = expressions.value(builder, node.body)
        else:
            statements.run(builder, node.body)
        if activation.result:
            builder.move(activation.result, value)
    return activation.result or NONE


@contextmanager
def generating(
    builder: Builder,
    scope: Scope,
    node: ScopeNode,
    arguments: Mapping[str, Operand],
    call: ast.AST | None,
    activation: Activation,
    consumer: Consumer,
) -> Iterator[None]:
    activation.consumer, activation.pending = consumer, builder.register()
    activation.closing = builder.register() if scope.tree.names(node).notices_closing else None
    with running(builder, scope, node, arguments, call, activation):
        yield
    if activation.closing:
        _go_on_after_closing(builder, activation)


def give(builder: Builder, activation: Activation, item: Operand) -> None:
    """Writes a `yield`."""
    assert activation.consumer and activation.pending
    suspended, outside, pending = builder.block, activation.outside, activation.pending
    handled = [block.handled for block in _blocks(suspended, outside) if block.handled]
    if activation.closing:
        builder.emit("jump_unless_unbound", activation.closing, to=activation.ignores_closing)

    def swap_handled(registers: Sequence[Register]) -> None:
        for register in registers:
            builder.emit("swap_handled", register)

    def close() -> None:
        with builder.within(suspended):
            swap_handled(handled[::-1])
            if not activation.closing:
                builder.unwind(outside)
                return
            builder.move(activation.closing, Constant(len(activation.after_closing)))
            activation.after_closing.append(closed := Label())
            builder.discard(builder.python(None, "raise _0", Constant(GeneratorExit)))
            builder.place(closed)

    swap_handled(handled)
    failed, owner, builder.owner = Label(), builder.owner, activation.consumer_owner
    with builder.within(Block(outside, outside.scope, failed, close)):
        activation.consumer(item)
    release(builder, [each.number for each in registers_in(item) if each.is_temporary])
    builder.owner = owner
    swap_handled(handled[::-1])
    with builder.cold(failed), builder.within(outside):
        builder.emit("take", THROWN, out=pending)
        close()
        builder.emit("take", pending, out=THROWN)
        builder.jump(outside.handler)


def leave(builder: Builder, activation: Activation, value: Operand) -> None:
    """Writes a `return`."""
    if activation.result:
        builder.move(activation.result, value)
    builder.unwind(activation.outside)
    builder.jump(activation.done)


def _blocks(block: Block | None, outside: Block) -> Iterator[Block]:
    while block and block is not outside:
        yield block
        block = block.parent


def _end_closing(builder: Builder, scope: Scope, activation: Activation, released: list[int]) -> None:
    """What a generator raises while it is being closed is reported and dropped, as is one more `yield`."""
    assert activation.closing
    is_running, report = Label(), Label()
    builder.emit("jump_if_unbound", activation.closing, to=is_running)
    builder.emit("jump_if_caught", THROWN, Constant(GeneratorExit), to=activation.done)
    builder.jump(report)
    builder.place(activation.ignores_closing)
    release(builder, released)
    builder.move(THROWN, builder.python(None, RuntimeError, Constant("generator ignored GeneratorExit")))
    builder.place(report)
    builder.python(None, support.report_unraisable, THROWN, Constant(scope.frame.qualified_name))
    builder.jump(activation.done)
    builder.place(is_running)


def _go_on_after_closing(builder: Builder, activation: Activation) -> None:
    assert activation.closing
    builder.emit("jump_unless_unbound", activation.closing, to=(choose := Label()))
    with builder.cold(choose):
        for number, label in enumerate(activation.after_closing):
            builder.emit("jump_if_eq", activation.closing, Constant(number), to=label)
        builder.jump(builder.block.handler)  # Never reached.


def make_closure(builder: Builder, node: Definition) -> Operand:
    """Makes the real function for a `def` or a lambda. Calls to it may still be compiled in place."""
    given = node.args
    defaults = Pack([expressions.value(builder, default) for default in given.defaults]) if given.defaults else NONE
    pairs = [
        (Constant(name.arg), expressions.value(builder, default))
        for name, default in zip(given.kwonlyargs, given.kw_defaults, strict=True)
        if default
    ]
    keyword_defaults = (
        expressions.make_dict(builder, node, [part for pair in pairs for part in pair]) if pairs else NONE
    )
    builder.move(
        made := builder.scope.closures[node], expressions.real_function(builder, node, defaults, keyword_defaults)
    )
    return Register(made.number, False, Closure(node, builder.scope))
