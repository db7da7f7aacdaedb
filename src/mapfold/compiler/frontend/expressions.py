"""Expressions, as values and as conditions."""

from __future__ import annotations

import ast
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

from mapfold.compiler import support
from mapfold.compiler.code import NONE, UNKNOWN, Constant, Label, Operand, Pack, Register
from mapfold.compiler.frontend import calls, classes, functions, hints, loops, scopes, sources
from mapfold.compiler.frontend.builder import Builder, Python, kept
from mapfold.compiler.mappers import LibraryMapper

# The operation, which is None if there is no native case, and the symbol.
BINARY: dict[type, tuple[str | None, str]] = {
    ast.Add: ("add", "+"),
    ast.Sub: ("sub", "-"),
    ast.Mult: ("mul", "*"),
    ast.Div: ("truediv", "/"),
    ast.FloorDiv: ("floordiv", "//"),
    ast.Mod: ("mod", "%"),
    ast.Pow: ("pow", "**"),
    ast.LShift: ("lshift", "<<"),
    ast.RShift: ("rshift", ">>"),
    ast.BitAnd: ("and", "&"),
    ast.BitOr: ("or", "|"),
    ast.BitXor: ("xor", "^"),
    ast.MatMult: (None, "@"),
}
_COMPARISONS: dict[type, tuple[str, str]] = {
    ast.Eq: ("eq", "=="),
    ast.NotEq: ("ne", "!="),
    ast.Lt: ("lt", "<"),
    ast.LtE: ("le", "<="),
    ast.Gt: ("gt", ">"),
    ast.GtE: ("ge", ">="),
    ast.In: ("in", "in"),
    ast.NotIn: ("not_in", "not in"),
    ast.Is: ("is", "is"),
    ast.IsNot: ("is", "is not"),
}
_FOLDED: dict[type, Callable[[Any, Any], Any]] = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_PLAIN = (type(None), bool, int, float, str, bytes)
# Whether `(a and b) or c` asks `a` for its truth only once, which a `__bool__` method could count.
_TESTS_TRUTH_ONCE = not (3, 12) <= sys.version_info < (3, 14)
_LONGEST_PACK = 16
_SCANNED_MEMBERS = 3


def value(builder: Builder, node: ast.expr) -> Operand:
    match node:
        case ast.Name():
            return scopes.load(builder, node)
        case ast.Constant():
            return Constant(node.value)
        case ast.Call():
            return calls.call(builder, node)
        case ast.Attribute():
            return attribute(builder, node, value(builder, node.value), builder.scope.tree.mangled(node.attr))
        case ast.Subscript():
            return _subscript(builder, node)
        case ast.BinOp(left, op, right):
            return binary(builder, node, type(op), value(builder, left), value(builder, right))
        case ast.UnaryOp():
            return _unary(builder, node)
        case ast.Compare(left, [op], [right]):
            return _compare(builder, node, type(op), value(builder, left), *_comparator(builder, op, right))
        case ast.Compare() | ast.BoolOp() | ast.IfExp():
            return _choice(builder, node)
        case ast.Tuple(items) | ast.List(items) | ast.Set(items):
            return _display(builder, node, items)
        case ast.Dict():
            return _dictionary(builder, node)
        case ast.JoinedStr(parts):
            pieces = [builder.whole(value(builder, part)) for part in parts] or [Constant("")]
            if len(pieces) == 1:
                return pieces[0]
            python = Python(f"return ''.join({_listed(len(pieces))})", pieces, node)
            builder.emit("join_text", out=(text := builder.temporary()), operands=pieces, python=python)
            return text
        case ast.FormattedValue():
            return _formatted(builder, node)
        case ast.ListComp() | ast.SetComp() | ast.DictComp():
            return loops.comprehension(builder, node)
        case ast.GeneratorExp(_, [first, *_]):
            iterable = value(builder, first.iter)
            return builder.python(node, "return _0(_1(_2))", real_function(builder, node), Constant(iter), iterable)
        case ast.Lambda():
            return functions.make_closure(builder, node)
        case ast.NamedExpr(target, given):
            scopes.store(builder, node, target.id, result := builder.copy(value(builder, given)))
            return result
        case ast.Slice():
            return builder.python(node, slice, *bounds(builder, node), value(builder, node.step) if node.step else NONE)
        case ast.Yield(given):
            assert builder.scope.activation
            functions.give(builder, builder.scope.activation, value(builder, given) if given else NONE)
            return NONE
        case ast.YieldFrom():
            return loops.yield_from(builder, node)
    raise NotImplementedError(type(node).__name__)


def branch(builder: Builder, node: ast.expr, when: bool, label: Label) -> None:
    """Jumps if the expression's truth is `when`."""
    match node:
        case ast.UnaryOp(ast.Not(), operand):
            branch(builder, operand, not when, label)
        case ast.BoolOp(op, [*earlier, last]):
            decisive, skip = isinstance(op, ast.Or), Label()
            for part in earlier:
                branch(builder, part, decisive, label if decisive == when else skip)
            branch(builder, last, when, label)
            builder.place(skip)
        case ast.IfExp(test, body, orelse):
            branch(builder, test, False, other := Label())
            branch(builder, body, when, label)
            builder.jump(done := Label())
            builder.place(other)
            branch(builder, orelse, when, label)
            builder.place(done)
        case ast.Compare(first, ops, others):
            left, skip = value(builder, first), Label()
            for comparison, other_node in zip(ops[:-1], others, strict=False):
                right = kept(builder.whole(value(builder, other_node)))
                jump_by(builder, node, type(comparison), left, right, False, skip if when else label)
                left = right
            right, members = _comparator(builder, ops[-1], others[-1])
            jump_by(builder, node, type(ops[-1]), left, right, when, label, members)
            builder.place(skip)
        case _:
            jump_by_truth(builder, node, value(builder, node), when, label)


def jump_by_truth(builder: Builder, node: ast.AST | None, operand: Operand, when: bool, label: Label) -> None:
    if not is_plain_constant(operand):
        builder.emit(
            _jump("true", when), operand, to=label, python=Python("return True if _0 else False", [operand], node)
        )
    elif bool(operand.hint) == when:
        builder.jump(label)


def jump_by(
    builder: Builder,
    node: ast.AST | None,
    op: type,
    left: Operand,
    right: Operand,
    when: bool,
    label: Label,
    members: Operand | None = None,
) -> None:
    """Jumps if the comparison's truth is `when`. The native case of `in` looks in `members`."""
    if folded := _folded_comparison(op, left, right):
        jump_by_truth(builder, node, folded, when, label)
        return
    name, symbol = _COMPARISONS[op]
    python = Python(f"return True if _0 {symbol} _1 else False", [left, right], node)
    builder.emit(_jump(name, when != (op is ast.IsNot)), left, members or right, to=label, python=python)


def is_plain_constant(operand: Operand) -> bool:
    return isinstance(operand, Constant) and type(operand.hint) in _PLAIN


def attribute(builder: Builder, node: ast.AST | None, owner: Operand, name: str) -> Operand:
    hint = hints.of_attribute(owner.hint, owner.likely_type, name)
    if builder.scope.is_engine and isinstance(owner, Constant) and hint is not UNKNOWN:
        is_fixed = hints.is_definition(owner.hint) and hints.is_definition(hint)
        if is_fixed or isinstance(owner.hint, LibraryMapper):
            return Constant(hint)
    if computed := classes.read_property(builder, node, owner, name):
        return computed
    result = builder.compute("get_attribute", node, f"return _0.{name}", owner, name=name, expected=hints.lasting(hint))
    return hints.hinted(result, hint)


def binary(builder: Builder, node: ast.AST, op: type, left: Operand, right: Operand, in_place: bool = False) -> Operand:
    name, symbol = BINARY[op]
    if op in _FOLDED and all(isinstance(each, Constant) and type(each.hint) is int for each in (left, right)):
        return Constant(_FOLDED[op](left.hint, right.hint))
    body = f"_0 {symbol}= _1\nreturn _0" if in_place else f"return _0 {symbol} _1"
    if name is None:
        return builder.python(node, body, left, right)
    return builder.compute(f"i{name}" if in_place and name in ("add", "mul") else name, node, body, left, right)


def item(builder: Builder, node: ast.AST | None, container: Operand, index: Operand) -> Operand:
    if isinstance(index, Constant) and type(index.hint) is int:
        is_fixed = isinstance(container, Constant) and type(container.hint) is tuple
        items = (
            container.items
            if isinstance(container, Pack)
            else list(map(Constant, container.hint[: _LONGEST_PACK + 1]))
            if is_fixed
            else ()
        )
        if len(items) <= _LONGEST_PACK and -len(items) <= index.hint < len(items):
            return items[index.hint]
    return builder.compute("get_item", node, "return _0[_1]", container, index)


def bounds(builder: Builder, node: ast.Slice) -> list[Operand]:
    return [value(builder, part) if part else NONE for part in (node.lower, node.upper)]


def make_sequence(builder: Builder, kind: type, items: Sequence[Operand]) -> Register:
    operands = [builder.whole(each) for each in items]
    builder.emit(f"make_{kind.__name__}", out=(made := builder.temporary()), operands=operands)
    made.likely_type = kind
    return made


def make_dict(builder: Builder, node: ast.AST | None, parts: Sequence[Operand]) -> Register:
    """The parts are keys and values in turn."""
    operands = [builder.whole(part) for part in parts]
    body = "return {" + ", ".join(f"_{place}: _{place + 1}" for place in range(0, len(parts), 2)) + "}"
    builder.emit("make_dict", out=(made := builder.temporary()), operands=operands, python=Python(body, operands, node))
    return made


def make_set(builder: Builder, node: ast.AST | None, members: Sequence[Operand]) -> Register:
    operands = [builder.whole(member) for member in members]
    python = Python(f"return {{{_listed(len(members))[1:-1]}}}", operands, node) if members else None
    builder.emit("make_set", out=(made := builder.temporary()), operands=operands, python=python)
    return made


def unpacked_list(builder: Builder, node: ast.AST, items: Sequence[ast.expr]) -> Register:
    """A list of expressions, some of which are starred."""
    made = builder.copy(make_sequence(builder, list, ()))
    for each in items:
        if isinstance(each, ast.Starred):
            calls.builtin_method(builder, node, "extend", made, value(builder, each.value), body="_0.extend([*_1])")
        else:
            calls.builtin_method(builder, node, "append", made, value(builder, each))
    assert isinstance(made, Register)
    return made


def real_function(builder: Builder, node: sources.Nested, defaults: Operand = NONE, named: Operand = NONE) -> Operand:
    scope = builder.scope
    if not sources.has_nested_code(scope.tree.code, node):
        return builder.python(node, "raise _0", Constant(AssertionError))
    code = sources.nested_code(scope.tree.code, node)
    cells = [scopes.capture(builder, name) for name in code.co_freevars]
    code = code.replace(co_filename=scope.function.__code__.co_filename)
    return builder.python(
        node, support.make_function, Constant(code), Constant(scope.function.__globals__), defaults, named, *cells
    )


def constant_set(builder: Builder, node: ast.expr) -> frozenset[Any] | None:
    """The constant that CPython has made of a set of literals, whose order is the one that it will show."""
    literals = (ast.Set, ast.Constant, ast.Tuple, ast.Load, ast.UnaryOp, ast.unaryop, ast.BinOp, ast.operator)
    if not isinstance(node, ast.Set) or not all(isinstance(part, literals) for part in ast.walk(node)):
        return None
    try:
        wanted = sorted(map(repr, eval(compile(ast.Expression(node), "", "eval"))))
    except Exception:
        return None
    constants = (each for code in sources.codes_within(builder.scope.function.__code__) for each in code.co_consts)
    return next((each for each in constants if type(each) is frozenset and sorted(map(repr, each)) == wanted), None)


def _jump(test: str, when: bool) -> str:
    return f"jump_if_{test}" if when else f"jump_unless_{test}"


def _listed(count: int) -> str:
    return f"[{', '.join(f'_{place}' for place in range(count))}]"


def _folded_comparison(op: type, left: Operand, right: Operand) -> Constant | None:
    if (
        op in (ast.Is, ast.IsNot)
        and not isinstance(left, Register)
        and isinstance(right, Constant)
        and right.hint is None
    ):
        return Constant((left.hint is None) == (op is ast.Is))
    if op is ast.Eq and is_plain_constant(left) and is_plain_constant(right) and type(left.hint) is type(right.hint):
        return Constant(left.hint == right.hint)
    return None


def _comparator(builder: Builder, op: ast.cmpop, node: ast.expr) -> tuple[Operand, Operand | None]:
    """The right side; and for `in` with many literals, a set of them as well."""
    if not isinstance(op, ast.In | ast.NotIn):
        return value(builder, node), None
    if (members := constant_set(builder, node)) is not None:
        return Constant(members), None
    if not isinstance(node, ast.List | ast.Tuple) or not all(isinstance(each, ast.Constant) for each in node.elts):
        return value(builder, node), None
    literals = tuple(each.value for each in node.elts if isinstance(each, ast.Constant))
    is_worth_hashing = len(literals) > _SCANNED_MEMBERS and {type(each) for each in literals} <= {str, int}
    return Constant(literals), Constant(frozenset(literals)) if is_worth_hashing else None


def _compare(
    builder: Builder, node: ast.AST, op: type, left: Operand, right: Operand, members: Operand | None
) -> Operand:
    if folded := _folded_comparison(op, left, right):
        return folded
    if op is ast.IsNot:
        return builder.compute("not", node, "", _compare(builder, node, ast.Is, left, right, None))
    name, symbol = _COMPARISONS[op]
    python = Python(f"return _0 {symbol} _1", [left, right], node)
    builder.emit(f"test_{name}", left, members or right, out=(result := builder.temporary()), python=python)
    return result


def _choice(builder: Builder, node: ast.Compare | ast.BoolOp | ast.IfExp) -> Operand:
    """An expression whose value comes from one of several paths."""
    result, done = builder.temporary(), Label()
    if isinstance(node, ast.IfExp):
        branch(builder, node.test, False, other := Label())
        builder.move(result, value(builder, node.body))
        builder.jump(done)
        builder.place(other)
        builder.move(result, value(builder, node.orelse))
    elif isinstance(node, ast.BoolOp):
        _short_circuit(builder, node, result, {False: done, True: done})
    else:
        left = value(builder, node.left)
        for op, other_node in zip(node.ops, node.comparators, strict=True):
            right = kept(builder.whole(value(builder, other_node)))
            builder.move(result, _compare(builder, node, type(op), left, right, None))
            if other_node is not node.comparators[-1]:
                jump_by_truth(builder, node, kept(result), False, done)
            left = right
    builder.place(done)
    return result


def _short_circuit(builder: Builder, node: ast.BoolOp, result: Register, exits: dict[bool, Label]) -> None:
    """`exits` are where to go with a value whose truth has been tested. The last value is not tested."""
    decisive = isinstance(node.op, ast.Or)
    for part in node.values:
        is_last, go_on = part is node.values[-1], Label()
        if isinstance(part, ast.BoolOp) and (is_last or _TESTS_TRUTH_ONCE):
            _short_circuit(
                builder, part, result, exits if is_last else {decisive: exits[decisive], not decisive: go_on}
            )
        else:
            builder.move(result, value(builder, part))
        if not is_last:
            jump_by_truth(builder, node, kept(result), decisive, exits[decisive])
        builder.place(go_on)


def _unary(builder: Builder, node: ast.UnaryOp) -> Operand:
    operand = value(builder, node.operand)
    match node.op:
        case ast.Not():
            return builder.compute("not", node, "return not _0", operand)
        case ast.USub() if isinstance(operand, Constant) and type(operand.hint) in (int, float):
            return Constant(-operand.hint)
        case ast.USub():
            return builder.compute("neg", node, "return -_0", operand)
        case ast.Invert():
            return builder.compute("invert", node, "return ~_0", operand)
    return builder.python(node, "return +_0", operand)


def _subscript(builder: Builder, node: ast.Subscript) -> Operand:
    container = value(builder, node.value)
    if not isinstance(node.slice, ast.Slice):
        return item(builder, node, container, value(builder, node.slice))
    inputs = [container, *bounds(builder, node.slice)]
    if node.slice.step is None:
        return builder.compute("get_slice", node, "return _0[_1:_2]", *inputs)
    stride = builder.whole(value(builder, node.slice.step))
    return builder.compute("get_strided", node, "return _0[_1:_2:_3]", *inputs, stride, operands=[stride])


def _display(builder: Builder, node: ast.expr, items: Sequence[ast.expr]) -> Operand:
    if any(isinstance(each, ast.Starred) for each in items):
        if isinstance(node, ast.Set):
            made = builder.copy(make_set(builder, node, ()))
            for each in items:
                is_starred = isinstance(each, ast.Starred)
                member = value(builder, each.value if isinstance(each, ast.Starred) else each)
                builder.python(node, "_0.update(_1)" if is_starred else "_0.add(_1)", made, member)
            return made
        made = unpacked_list(builder, node, items)
        return made if isinstance(node, ast.List) else calls.apply(builder, node, Constant(tuple), [made], {})
    if isinstance(node, ast.Set) and len(items) > 2 and (members := constant_set(builder, node)) is not None:
        return builder.python(node, "return {*_0}", Constant(members))
    operands = [value(builder, each) for each in items]
    if isinstance(node, ast.Set):
        return make_set(builder, node, operands)
    if isinstance(node, ast.List):
        return make_sequence(builder, list, operands)
    if len(operands) > _LONGEST_PACK and all(map(is_plain_constant, operands)):
        return Constant(tuple(operand.hint for operand in operands))
    return Pack(operands)


def _dictionary(builder: Builder, node: ast.Dict) -> Operand:
    plain = next((place for place, key in enumerate(node.keys) if key is None), len(node.keys))
    pairs = list(zip(node.keys, node.values, strict=True))
    made: Operand = make_dict(builder, node, [value(builder, part) for pair in pairs[:plain] for part in pair if part])
    for key, content in pairs[plain:]:
        made = kept(made)
        if key is None:
            builder.compute("merge_dict", node, "_0.update({**_1})", made, value(builder, content))
        else:
            builder.compute("set_item", node, "_0[_1] = _2", made, value(builder, key), value(builder, content))
    return made


def _formatted(builder: Builder, node: ast.FormattedValue) -> Operand:
    shown = value(builder, node.value)

    def converted(operand: Operand) -> Operand:
        if node.conversion == ord("s"):
            return builder.compute("to_text", node, "return f'{_0!s}'", operand)
        return (
            operand
            if node.conversion < 0
            else builder.python(node, f"return f'{{_0!{chr(node.conversion)}}}'", operand)
        )

    if node.format_spec is None:
        return converted(shown) if node.conversion > 0 else builder.compute("to_text", node, "return f'{_0}'", shown)
    if sys.version_info >= (3, 13):
        shown, spec = converted(shown), value(builder, node.format_spec)
    else:
        spec, shown = value(builder, node.format_spec), converted(shown)
    return builder.compute("to_text", node, "return f'{_0:{_1}}'", shown, spec)
