"""Making instances of users' classes, `super()`, and tests of type."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from types import CodeType, FunctionType

from mapfold.compiler.code import Constant, Label, Operand, Pack, Register
from mapfold.compiler.frontend import calls, expressions, functions, hints, scopes
from mapfold.compiler.frontend.builder import Builder, Python


def construct(
    builder: Builder, node: ast.AST | None, callee: Operand, positional: Sequence[Operand], named: calls.Named
) -> Operand | None:
    """Compiles `__init__` in place. The instance is a real object."""
    kind = callee.hint
    generic = partial(calls.call_python, builder, node, callee, positional, named)
    if fields := _named_tuple_fields(kind, positional, named):
        maker, operands = Constant(hints.in_class(kind, "__new__")), [builder.whole(each) for each in fields]
        builder.emit(
            "call_named_tuple",
            maker,
            out=(made := builder.temporary()),
            operands=operands,
            callee=builder.whole(callee),
            expected=kind,
            name="__new__",
            python=calls.call_fallback(node, callee, positional, named),
        )
        made.likely_type = kind
        return made
    initializer = hints.in_class(kind, "__init__")
    instance = Register(builder.register().number, False, likely_type=kind)
    fill = type(initializer) is FunctionType and _initializing(builder, node, initializer, instance, positional, named)
    if not fill or hints.in_class(kind, "__new__") is not object.__new__:
        called = generic()
        called.likely_type = kind if hints.is_users_class(kind) else None
        return called

    def guard(other: Label) -> None:
        calls.guard_function(
            builder, "plain_class", callee, initializer, other, operands=[Constant(kind)], name="__init__"
        )

    def fast(result: Register | None) -> Operand:
        python = Python("return _0(_1)", [Constant(object.__new__), Constant(kind)], node)
        builder.emit("make_instance", Constant(kind), out=instance, python=python)
        fill()
        builder.emit("take", instance, out=(made := builder.temporary()))
        made.likely_type = kind
        return made

    return calls.either(builder, guard, fast, generic)


def read_property(builder: Builder, node: ast.AST | None, owner: Operand, name: str) -> Operand | None:
    """Compiles the getter in place, if the attribute is likely to be a property."""
    found = hints.in_class(owner.likely_type, name) if hints.is_users_class(owner.likely_type) else None
    body = calls.body_of(builder, found.fget) if type(found) is property and builder.speculates else None
    if not body or body.is_generator or (arguments := body.bind([owner], {})) is None:
        return None
    return calls.either(
        builder,
        lambda other: builder.emit("jump_unless_property", owner, to=other, name=name, expected=found),
        partial(functions.run_function, builder, body, arguments, node),
        lambda: builder.python(node, f"return _0.{name}", owner),
    )


def call_super(builder: Builder, node: ast.Call, callee: Operand) -> Operand:
    """With no arguments, `super` looks in its caller's frame for the class and the first parameter."""
    scope = builder.scope
    while scope.enclosing and scope.frame is scope.enclosing.frame:
        scope = scope.enclosing
    parameters = (
        scope.node.args.posonlyargs + scope.node.args.args
        if isinstance(scope.node, ast.FunctionDef | ast.Lambda)
        else []
    )
    if not parameters or scope.outer_cell("__class__") is None:
        return builder.python(node, "return _0()", callee)
    names = [ast.copy_location(ast.Name(name, ast.Load()), node) for name in ("__class__", parameters[0].arg)]
    return builder.python(node, "return _0(_1, _2)", callee, *(scopes.load(builder, name) for name in names))


def types(builder: Builder, node: ast.expr) -> Operand:
    """The second argument of `isinstance`. A union of classes is a tuple of them, which is quicker to make."""
    members = _members(node)
    known = [hints.of_expression(builder.scope, member) for member in members]
    if len(members) == 1 or not all(type(each) is type or each is None for each in known):
        return expressions.value(builder, node)
    return Pack(
        [
            Constant(type(None)) if getattr(member, "value", 0) is None else expressions.value(builder, member)
            for member in members
        ]
    )


def folded(callee: Operand, positional: Sequence[Operand]) -> Constant | None:
    """`len` or `isinstance` of a tuple that is not made, so that it still need not be."""
    if not isinstance(callee, Constant) or not positional or not isinstance(positional[0], Pack):
        return None
    if callee.hint is isinstance and isinstance(wanted := positional[-1], Pack):
        return (
            Constant(True) if any(isinstance(each, Constant) and each.hint is tuple for each in wanted.items) else None
        )
    return Constant(len(positional[0].items)) if callee.hint is len and len(positional) == 1 else None


def _named_tuple_fields(kind: type, positional: Sequence[Operand], named: calls.Named) -> list[Operand] | None:
    """The arguments in order, if the class makes its instances as `namedtuple` wrote it to."""
    maker = getattr(hints.in_class(kind, "__new__"), "__func__", None)
    if (
        type(kind) is not type
        or type(maker) is not FunctionType
        or maker.__globals__.get("_tuple_new") is not tuple.__new__
    ):
        return None
    fields = _in_fields(maker, positional, named)
    return list(fields.values()) if fields else None


def _in_fields(function: FunctionType, positional: Sequence[Operand], named: calls.Named) -> dict[str, Operand] | None:
    """Matches arguments with the plain parameters that follow `self` or `cls`."""
    fields = function.__code__.co_varnames[1 : function.__code__.co_argcount]
    defaults = dict(zip(fields[::-1], map(Constant, (function.__defaults__ or ())[::-1]), strict=False))
    given = dict(zip(fields, positional, strict=False))
    values = defaults | given | dict(named)
    if len(positional) > len(fields) or given.keys() & named.keys() or values.keys() != set(fields):
        return None
    return {name: values[name] for name in fields}


def _members(node: ast.expr) -> list[ast.expr]:
    is_union = isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr)
    return [*_members(node.left), *_members(node.right)] if isinstance(node, ast.BinOp) and is_union else [node]


def _initializing(
    builder: Builder,
    node: ast.AST | None,
    initializer: FunctionType,
    instance: Register,
    positional: Sequence[Operand],
    named: calls.Named,
) -> Callable[[], object] | None:
    """Gives what writes the code of `__init__`, if that can be compiled."""
    code = initializer.__code__
    if (is_frozen := _sets_fields(code)) is not None:
        fields = _in_fields(initializer, positional, named)
        return partial(_set_fields, builder, node, instance, fields, is_frozen) if fields else None
    body = calls.body_of(builder, initializer)
    bound = body.bind([instance, *positional], named) if body else None
    if not body or bound is None or body.is_generator or not isinstance(body.node, ast.FunctionDef):
        return None
    if any(statement.value for statement in body.tree.names(body.node).returns):
        return None
    return partial(functions.run_function, builder, body, bound, node, None)


def _set_fields(
    builder: Builder, node: ast.AST | None, instance: Register, values: calls.Named, is_frozen: bool
) -> None:
    for name, value in values.items():
        body = f"_2(_0, {name!r}, _1)" if is_frozen else f"_0.{name} = _1"
        python = Python(body, [instance, value, Constant(object.__setattr__)], node)
        builder.emit("set_attribute", instance, value, python=python, name=name, number=int(is_frozen))


@lru_cache(maxsize=256)
def _sets_fields(code: CodeType) -> bool | None:
    """Whether an `__init__` that `dataclass` wrote is that of a frozen class. None if it does more than set fields.

    It has no source, so it is compared with what each kind would compile to.
    """
    if not code.co_filename.startswith("<string>") or code.co_argcount != len(code.co_varnames) or code.co_argcount < 2:
        return None
    own, *fields = code.co_varnames
    for is_frozen in (False, True):
        setter = "".join(code.co_freevars)
        lines = [
            f"{setter}.__setattr__({own},{name!r},{name})" if is_frozen else f"{own}.{name}={name}" for name in fields
        ]
        if is_frozen != (setter == "__dataclass_builtins_object__"):
            continue
        source = (
            f"def outer({setter}):\n def __init__({own}, {', '.join(fields)}):\n  "
            + "\n  ".join(lines)
            + "\n return __init__"
        )
        namespace: dict[str, FunctionType] = {}
        exec(source, namespace)
        model = namespace["outer"](*[None] * is_frozen).__code__
        if (model.co_code, model.co_names, model.co_consts) == (code.co_code, code.co_names, code.co_consts):
            return is_frozen
    return None
