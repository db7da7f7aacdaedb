"""Statements, but for those that handle exceptions."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from mapfold.compiler.code import NONE, Constant, Label, Operand, Pack, Register
from mapfold.compiler.frontend import calls, expressions, functions, handlers, loops, scopes
from mapfold.compiler.frontend.builder import Builder, Loop, Python, kept, registers_in

# The frame lets go of the exception, whose traceback holds the frame.
_RAISE = ("raise", "try: raise _0\nfinally: del _0", "try: raise _0 from _1\nfinally: del _0, _1")


def run(builder: Builder, statements: Sequence[ast.stmt]) -> None:
    for statement in statements:
        free = builder.free
        _statement(builder, statement)
        builder.free = free


def assign(builder: Builder, target: ast.expr, operand: Operand) -> None:
    match target:
        case ast.Name(name):
            scopes.store(builder, target, name, operand)
        case ast.Tuple(targets) | ast.List(targets):
            _unpack_to(builder, target, targets, operand)
        case ast.Attribute(owner):
            _set_attribute(builder, target, expressions.value(builder, owner), operand)
        case ast.Subscript(container, index):
            builder.compute(
                "set_item",
                target,
                "_0[_1] = _2",
                expressions.value(builder, container),
                expressions.value(builder, index),
                operand,
            )


def unpack(
    builder: Builder,
    node: ast.AST | None,
    source: Operand,
    outs: Sequence[Register],
    star: int = -1,
    is_listed: bool = False,
) -> None:
    """`is_listed` says that the source is a list of what an iterator gave, whose length the error must not know."""
    names = "".join(f"{'*' * (place == star)}_{place + 1}, " for place in range(len(outs)))
    body = f"[{names}] = _0{'.__iter__()' * is_listed}\nreturn ({names.replace('*', '')})"
    builder.emit("unpack", source, operands=outs, number=star, python=Python(body, [source], node))


def _statement(builder: Builder, node: ast.stmt) -> None:
    match node:
        case ast.Expr(expression):
            builder.discard(expressions.value(builder, expression))
        case ast.Assign([ast.Tuple(targets) | ast.List(targets) as target], expression) if (
            builder.speculates
            and loops.is_producer(builder.scope, expression)
            and not any(isinstance(each, ast.Starred) for each in targets)
        ):
            _unpack_produced(builder, target, targets, expression)
        case ast.Assign([target], expression) | ast.AnnAssign(target, _, ast.expr() as expression):
            assign(builder, target, expressions.value(builder, expression))
        case ast.Assign(targets, expression):
            shared = builder.copy(expressions.value(builder, expression))
            for target in targets:
                assign(builder, target, shared)
        case ast.AugAssign():
            _augment(builder, node)
        case ast.If(test, body, orelse):
            expressions.branch(builder, test, False, other := Label())
            run(builder, body)
            builder.jump(done := Label())
            builder.place(other)
            run(builder, orelse)
            builder.place(done)
        case ast.For():
            _for(builder, node)
        case ast.While():
            _while(builder, node)
        case ast.Break() | ast.Continue():
            _leave_loop(builder, isinstance(node, ast.Break))
        case ast.Return(expression):
            assert builder.scope.activation
            functions.leave(
                builder, builder.scope.activation, expressions.value(builder, expression) if expression else NONE
            )
        case ast.Raise(error, cause):
            given = [expressions.value(builder, part) for part in (error, cause) if part]
            builder.python(node, _RAISE[len(given)], *given, is_expected_to_run=False)
        case ast.Assert(test, message) if __debug__:
            expressions.branch(builder, test, False, failed := Label())
            with builder.cold(failed):
                given = [expressions.value(builder, message)] if message else []
                builder.python(node, "assert False" + ", _0" * len(given), *given)
                builder.jump(builder.block.handler)
        case ast.Try():
            handlers.try_statement(builder, node)
        case ast.With(items):
            handlers.with_statement(builder, node, items)
        case ast.Match():
            _match(builder, node)
        case ast.Delete(targets):
            for target in targets:
                _delete(builder, target)
        case ast.FunctionDef(name):
            decorators = [builder.whole(expressions.value(builder, decorator)) for decorator in node.decorator_list]
            function = functions.make_closure(builder, node)
            for place, decorator in reversed(list(enumerate(decorators))):
                function = calls.apply(builder, node.decorator_list[place], decorator, [function], {})
            scopes.store(builder, node, name, function)
        case ast.Import(aliases) | ast.ImportFrom(_, aliases):
            for alias in aliases:
                name = alias.asname or alias.name.partition(".")[0]
                alone = (
                    ast.Import([alias])
                    if isinstance(node, ast.Import)
                    else ast.ImportFrom(node.module, [alias], node.level)
                )
                scopes.store(builder, node, name, builder.python(node, f"{ast.unparse(alone)}\nreturn {name}"))


def _set_attribute(builder: Builder, node: ast.Attribute, owner: Operand, operand: Operand) -> None:
    name = builder.scope.tree.mangled(node.attr)
    builder.discard(builder.compute("set_attribute", node, f"_0.{name} = _1", owner, operand, name=name))


def _unpack_to(builder: Builder, node: ast.expr, targets: Sequence[ast.expr], source: Operand) -> None:
    star = next((place for place, target in enumerate(targets) if isinstance(target, ast.Starred)), -1)
    targets = [target.value if isinstance(target, ast.Starred) else target for target in targets]
    variables = [builder.scope.find(target.id) if isinstance(target, ast.Name) else None for target in targets]
    if isinstance(source, Pack) and star < 0 and len(source.items) == len(targets):
        names = (part.id for part in ast.walk(node) if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store))
        written = {
            each.number for name in names if (found := builder.scope.find(name)) for each in registers_in(found.operand)
        }
        items = [
            builder.copy(each) if written & {part.number for part in registers_in(each)} else each
            for each in source.items
        ]
    elif all(variable and not variable.cell for variable in variables):
        outs = [each for variable in variables if variable for each in registers_in(variable.operand)]
        for out in outs:
            out.hint, out.likely_type = builder.temporary().hint, None
        unpack(builder, node, source, outs, star)
        return
    else:
        unpack(builder, node, source, outs := [builder.temporary() for _ in targets], star)
        items = list(outs)
    for target, item in zip(targets, items, strict=True):
        assign(builder, target, item)


def _unpack_produced(builder: Builder, node: ast.expr, targets: Sequence[ast.expr], source: ast.expr) -> None:
    """Takes at most one item too many, as CPython does."""
    items, outside, done = builder.copy(expressions.make_sequence(builder, list, ())), builder.block, Label()

    def take(item: Operand) -> None:
        calls.builtin_method(builder, node, "append", items, item)
        count = calls.apply(builder, node, Constant(len), [items], {})
        expressions.jump_by(builder, node, ast.Gt, count, Constant(len(targets)), False, go_on := Label())
        builder.unwind(outside)
        builder.jump(done)
        builder.place(go_on)

    loops.each(builder, source, take, node)
    builder.place(done)
    unpack(builder, node, items, outs := [builder.temporary() for _ in targets], is_listed=True)
    for target, item in zip(targets, outs, strict=True):
        assign(builder, target, item)


def _augment(builder: Builder, node: ast.AugAssign) -> None:
    def updated(before: Operand) -> Operand:
        return expressions.binary(
            builder, node, type(node.op), before, expressions.value(builder, node.value), in_place=True
        )

    match target := node.target:
        case ast.Name(name):
            scopes.store(builder, node, name, updated(scopes.load(builder, target)))
        case ast.Attribute():
            owner = kept(builder.whole(expressions.value(builder, target.value)))
            name = builder.scope.tree.mangled(target.attr)
            _set_attribute(builder, target, owner, updated(expressions.attribute(builder, target, owner, name)))
        case ast.Subscript():
            container, index = (
                kept(builder.whole(expressions.value(builder, part))) for part in (target.value, target.slice)
            )
            after = updated(expressions.item(builder, target, container, index))
            builder.compute("set_item", target, "_0[_1] = _2", container, index, after)


def _delete(builder: Builder, target: ast.expr) -> None:
    match target:
        case ast.Name(name):
            if builder.scope.find(name) or builder.scope.outer_cell(name):
                builder.discard(scopes.load(builder, target))
            scopes.delete(builder, target, name)
        case ast.Tuple(targets) | ast.List(targets):
            for each in targets:
                _delete(builder, each)
        case ast.Attribute(owner, name):
            builder.python(target, f"del _0.{builder.scope.tree.mangled(name)}", expressions.value(builder, owner))
        case ast.Subscript(container, index):
            builder.compute(
                "delete_item",
                target,
                "del _0[_1]",
                expressions.value(builder, container),
                expressions.value(builder, index),
            )


def _for(builder: Builder, node: ast.For) -> None:
    done, outside = Label(), builder.block

    def body(item: Operand) -> None:
        assign(builder, node.target, item)
        with builder.within(builder.inner(loop=Loop(again := Label(), done, outside))):
            run(builder, node.body)
        builder.place(again)

    loops.each(builder, node.iter, body, node)
    run(builder, node.orelse)
    builder.place(done)


def _while(builder: Builder, node: ast.While) -> None:
    test, again, exhausted, done = Label(), Label(), Label(), Label()
    builder.place(test)
    expressions.branch(builder, node.test, False, exhausted)
    with builder.within(builder.inner(loop=Loop(again, done, builder.block))):
        run(builder, node.body)
    builder.place(again)
    builder.emit("repeat", to=test)
    builder.place(exhausted)
    run(builder, node.orelse)
    builder.place(done)


def _leave_loop(builder: Builder, is_break: bool) -> None:
    block = builder.block
    while block.loop is None:
        assert block.parent
        block = block.parent
    builder.unwind(block.loop.outside if is_break else block)
    builder.jump(block.loop.done if is_break else block.loop.again)


def _match(builder: Builder, node: ast.Match) -> None:
    subject, done = builder.copy(expressions.value(builder, node.subject)), Label()
    for case in node.cases:
        _match_pattern(builder, case.pattern, subject, other := Label())
        if case.guard:
            expressions.branch(builder, case.guard, False, other)
        run(builder, case.body)
        builder.jump(done)
        builder.place(other)
    builder.place(done)


def _match_pattern(builder: Builder, pattern: ast.pattern, subject: Operand, otherwise: Label) -> None:
    match pattern:
        case ast.MatchValue(wanted):
            expressions.jump_by(builder, pattern, ast.Eq, subject, expressions.value(builder, wanted), False, otherwise)
        case ast.MatchSingleton(singleton):
            expressions.jump_by(builder, pattern, ast.Is, subject, Constant(singleton), False, otherwise)
        case ast.MatchAs(None, name):
            if name:
                scopes.store(builder, pattern, name, subject)
        case ast.MatchOr(choices) if all(isinstance(each, ast.MatchValue | ast.MatchSingleton) for each in choices):
            matched = Label()
            for choice in choices:
                _match_pattern(builder, choice, subject, other := Label())
                builder.jump(matched)
                builder.place(other)
            builder.jump(otherwise)
            builder.place(matched)
        case _:
            parts = list(ast.walk(pattern))
            names = list(
                dict.fromkeys(
                    name for part in parts if (name := getattr(part, "name", None) or getattr(part, "rest", None))
                )
            )
            scope = builder.scope
            used = [
                part
                for part in parts
                if isinstance(part, ast.Name) and (scope.find(part.id) or scope.outer_cell(part.id))
            ]
            lines = [f"{part.id} = _{place + 1}" for place, part in enumerate(used)]
            lines += ["match _0:", f" case {ast.unparse(pattern)}:", f"  return [{', '.join(names)}]"]
            found = kept(
                builder.python(pattern, "\n".join(lines), subject, *(expressions.value(builder, part) for part in used))
            )
            builder.emit("jump_if_is", found, NONE, to=otherwise)
            unpack(builder, pattern, found, outs := [builder.temporary() for _ in names])
            for name, out in zip(names, outs, strict=True):
                scopes.store(builder, pattern, name, out)
