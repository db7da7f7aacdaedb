"""`try` and `with`. What must run on the way out of a block is written once for each way out, as CPython does."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from mapfold.compiler import support
from mapfold.compiler.code import THROWN, Constant, Label, Register
from mapfold.compiler.frontend import expressions, functions, scopes, statements
from mapfold.compiler.frontend.builder import Builder, Python, kept

_ENTER = """\
methods = _1(_0)
if methods is None:
    with _0:
        pass
return methods[1], methods[0]()"""
# An `except` clause with something other than exception classes fails only when it is tried.
_CATCH = """\
traceback = _0.__traceback__
try:
    try:
        raise _0
    finally:
        _0.with_traceback(traceback)
except _1:
    return True
except:
    return False"""


def try_statement(builder: Builder, node: ast.Try) -> None:
    if not node.finalbody:
        _try_except(builder, node)
        return
    failed, first = Label(), builder.free
    with builder.within(builder.inner(failed, leave=lambda: statements.run(builder, node.finalbody))):
        _try_except(builder, node)
    statements.run(builder, node.finalbody)
    with builder.cold(failed):
        with _handling(builder, first) as error:
            statements.run(builder, node.finalbody)
            _throw(builder, error)
        builder.jump(builder.block.handler)


def with_statement(builder: Builder, node: ast.With, items: Sequence[ast.withitem]) -> None:
    if not items:
        statements.run(builder, node.body)
        return
    manager, target = items[0].context_expr, items[0].optional_vars
    exit_method, entered = builder.temporary(), builder.temporary()
    methods = builder.python(node, _ENTER, expressions.value(builder, manager), Constant(support.context_methods))
    statements.unpack(builder, node, methods, [exit_method, entered])
    builder.emit("clear", operands=[methods])

    def leave() -> None:
        builder.discard(builder.python(node, "_0(None, None, None)", exit_method))

    failed, done, first = Label(), Label(), builder.free
    with builder.within(builder.inner(failed, leave=leave)):
        if target:
            statements.assign(builder, target, entered)
        else:
            builder.discard(entered)
        with_statement(builder, node, items[1:])
    leave()
    builder.place(done)
    with builder.cold(failed):
        with _handling(builder, first) as error:
            verdict = builder.python(
                node, "return _0(_2(_1), _1, _1.__traceback__)", exit_method, error, Constant(type)
            )
            expressions.jump_by_truth(builder, node, verdict, True, suppressed := Label())
            _throw(builder, error)
            builder.place(suppressed)
        builder.jump(done)


def _try_except(builder: Builder, node: ast.Try) -> None:
    if not node.handlers:
        statements.run(builder, node.body)
        return
    failed, done, first = Label(), Label(), builder.free
    with builder.within(builder.inner(failed)):
        statements.run(builder, node.body)
    statements.run(builder, node.orelse)
    builder.place(done)
    with builder.cold(failed):
        with _handling(builder, first) as error:
            handled = Label()
            for clause in node.handlers:
                other = Label()
                if clause.type:
                    caught = expressions.value(builder, clause.type)
                    builder.emit(
                        "jump_unless_caught", error, caught, to=other, python=Python(_CATCH, [error, caught], clause)
                    )
                with _naming(builder, clause, clause.name, error) if clause.name else nullcontext():
                    statements.run(builder, clause.body)
                builder.jump(handled)
                builder.place(other)
            _throw(builder, error)
            builder.place(handled)
        builder.jump(done)


@contextmanager
def _handling(builder: Builder, first: int) -> Iterator[Register]:
    """A block in which the thrown exception is the one being handled. Registers from `first` on are dead by then."""
    functions.release(builder, list(range(first, builder.high_water)))
    error, earlier = builder.register(), builder.register()
    builder.emit("take", THROWN, out=error)
    builder.emit("move", error, out=earlier)
    builder.emit("swap_handled", earlier)

    def restore() -> None:
        builder.emit("swap_handled", earlier)
        builder.emit("clear", operands=[earlier, error])

    with builder.cleaning_up(restore, handled=earlier):
        yield error


@contextmanager
def _naming(builder: Builder, node: ast.AST, name: str, error: Register) -> Iterator[None]:
    def unbind() -> None:
        if name in builder.scope.declared_global:
            scopes.store(builder, node, name, Constant(None))
        scopes.delete(builder, node, name)

    scopes.store(builder, node, name, kept(error))
    with builder.cleaning_up(unbind):
        yield


def _throw(builder: Builder, error: Register) -> None:
    builder.emit("move", error, out=THROWN)
    builder.jump(builder.block.handler)
