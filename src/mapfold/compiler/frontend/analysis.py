"""What the compiler needs to know of a function before it starts: its variables, and whether it can be compiled."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from types import CodeType

from mapfold.compiler.code import Unsupported
from mapfold.compiler.frontend.sources import Definition, definition_of
from mapfold.compiler.frontend.trees import children, walk

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
ScopeNode = Definition | Comprehension

# Compiled code has no frame of its own with variables in it, nor frames above that. These look for one or the other.
_NEED_FRAMES = frozenset({"locals", "vars", "eval", "exec", "dir", "breakpoint"})
_READ_FRAMES = frozenset(
    {"_getframe", "currentframe", "stack", "extract_stack", "format_stack", "print_stack", "set_trace"}
    | {"f_back", "f_locals", "tb_frame", "stacklevel", "stack_info"}
    | {"query", "eval", "evaluate", "sql", "execute"}  # pandas, NumExpr and DuckDB find variables by name.
)
_HARMLESS = frozenset({ast.Constant, ast.Call, ast.BinOp, ast.Tuple, ast.List, ast.Subscript, ast.Compare, ast.Assign})
_REFUSED = {
    "ClassDef": "defines a class",
    "AsyncFunctionDef": "defines a coroutine",
    "Await": "awaits",
    "TryStar": "has `except*`",
    "TypeAlias": "defines a type",
    "TypeVar": "has type parameters",
    "TypeVarTuple": "has type parameters",
    "ParamSpec": "has type parameters",
    "TemplateStr": "has a template string",
}


class Names:
    """The variables of one function, lambda or comprehension."""

    def __init__(self, node: ScopeNode) -> None:
        own = list(own_nodes(node))
        inner = [part for part in own if isinstance(part, ScopeNode)]
        self.parameters = [argument.arg for argument in parameters_of(node)]
        self.globals = {name for part in own if isinstance(part, ast.Global) for name in part.names}
        nonlocals = {name for part in own if isinstance(part, ast.Nonlocal) for name in part.names}
        within = [part for root in (own if inner else ()) if isinstance(root, ScopeNode) for part in walk(root)]
        walruses = {part.target.id for part in (*own, *within) if isinstance(part, ast.NamedExpr)}
        if isinstance(node, Comprehension):
            self.assigned = {name for loop in node.generators for name in _bound_by(walk(loop.target))}
        else:
            self.assigned = {*_bound_by(own), *_escaping_walruses(inner)} - self.globals - nonlocals
        self.variables = [*self.parameters, *sorted(self.assigned.difference(self.parameters))]
        # What may become a real function. Other comprehensions are always compiled in place.
        closures = [part for part in within if isinstance(part, Definition | ast.GeneratorExp)]
        enclosed = [part for closure in closures for part in walk(closure)]
        # Those that may need a cell; those that an inner function may assign; and all that an expression may assign.
        self.shared = {name for part in enclosed if isinstance(part, ast.Nonlocal) for name in part.names}
        self.shared |= {part.target.id for part in enclosed if isinstance(part, ast.NamedExpr)}
        self.captured = {part.id for closure in closures for part in _evaluated_later(closure)} | self.shared
        self.volatile = walruses | self.shared
        self.is_generator = any(isinstance(part, ast.Yield | ast.YieldFrom) for part in own)
        # Whether anything would run if the generator were closed at a `yield`.
        self.notices_closing = self.is_generator and any(map(_notices_closing, own))
        self.returns = [part for part in own if isinstance(part, ast.Return)]
        self.definitions = [part for part in inner if isinstance(part, Definition)]


class Function:
    """A function's tree, with those of the functions and comprehensions within it."""

    def __init__(self, code: CodeType, node: Definition, class_name: str | None) -> None:
        self.code, self.node, self._class_name = code, node, class_name
        self._names: dict[ScopeNode, Names] = {}
        self.maybe_unbound: set[ast.Name] = set()
        nodes = [part for root in _body_of(node) for part in walk(root)]
        callees = {part.func for part in nodes if isinstance(part, ast.Call)}
        for part in (*parameters_of(node), *nodes):
            if type(part) not in _HARMLESS:
                self._check(part, part in callees, nodes)
        # A variable that is ever deleted is checked at every use.
        self._deleted = {part.id for part in nodes if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Del)}
        self._deleted |= {part.name for part in nodes if isinstance(part, ast.ExceptHandler) and part.name}
        self._follow_scope(node, frozenset())
        self.checked = {name.id for name in self.maybe_unbound}
        self.identity_test = _identity_test(node, nodes)

    def names(self, node: ScopeNode) -> Names:
        if node not in self._names:
            self._names[node] = Names(node)
        return self._names[node]

    def mangled(self, name: str) -> str:
        owner = (self._class_name or "").lstrip("_")
        return f"_{owner}{name}" if owner and name.startswith("__") and not name.endswith("__") else name

    def _check(self, node: ast.AST, is_called: bool, nodes: Sequence[ast.AST]) -> None:
        if reason := _REFUSED.get(type(node).__name__):
            raise Unsupported(f"it {reason}")
        word = getattr(node, "id", None) or getattr(node, "arg", None)
        if word and self.mangled(word) != word:
            raise Unsupported(f"it uses the private name `{word}`")
        is_variable = word in self.code.co_varnames or word in self.code.co_cellvars
        if (
            isinstance(node, ast.Name)
            and not is_variable
            and (word in _NEED_FRAMES or (is_called and word in _READ_FRAMES))
        ):
            raise Unsupported(f"`{word}` needs its stack frame")
        word = node.attr if isinstance(node, ast.Attribute) else word if isinstance(node, ast.keyword) else None
        stacks_arrays = word == "stack" and getattr(getattr(node, "value", None), "id", None) != "inspect"
        if word in _READ_FRAMES and (is_called or "_" in word or word == "stacklevel") and not stacks_arrays:
            raise Unsupported(f"`{word}` may read its stack frame")
        if isinstance(node, ast.comprehension) and node.is_async:
            raise Unsupported("it awaits")
        if isinstance(node, ast.Try):
            exits = {type(part) for root in node.finalbody for part in walk(root)}
            if ast.Return in exits and exits & {ast.Break, ast.Continue}:
                raise Unsupported("it leaves a `finally` in two ways")
        if isinstance(node, ast.FunctionDef) and (node.returns or any(each.annotation for each in parameters_of(node))):
            used = [part.func for part in nodes if isinstance(part, ast.Call)]
            used += [part.value for part in nodes if isinstance(part, ast.keyword) and part.arg == "key"]
            if node.decorator_list or any(
                getattr(part, "id", None) == node.name and part not in used for part in nodes
            ):
                raise Unsupported(f"the annotations of `{node.name}` might be read")

    # Definite assignment. Each of these takes the names that are surely bound, and gives those that are afterwards.

    def _follow_scope(self, node: ScopeNode, outer: frozenset[str]) -> None:
        names = self.names(node)
        bound = outer.difference(names.variables).union(names.parameters)
        if isinstance(node, ast.FunctionDef):
            self._follow(node.body, bound)
        elif isinstance(node, ast.Lambda):
            self._read(node.body, bound)
        else:
            for place, loop in enumerate(node.generators):
                self._read(loop.iter, bound if place else outer)
                bound = self._assign(loop.target, bound)
                for condition in loop.ifs:
                    self._read(condition, bound)
            for part in (node.key, node.value) if isinstance(node, ast.DictComp) else (node.elt,):
                self._read(part, bound)

    def _read(self, node: ast.AST, bound: frozenset[str]) -> None:
        if isinstance(node, ast.Name):
            if node.id not in bound or node.id in self._deleted:
                self.maybe_unbound.add(node)
            return
        if isinstance(node, ScopeNode):
            self._follow_scope(node, bound)
        for child in _outer_parts(node) if isinstance(node, ScopeNode) else children(node):
            self._read(child, bound)

    def _assign(self, target: ast.AST, bound: frozenset[str]) -> frozenset[str]:
        if isinstance(target, ast.Name):
            return bound | {target.id}
        if isinstance(target, ast.Tuple | ast.List):
            for part in target.elts:
                bound = self._assign(part, bound)
        elif isinstance(target, ast.Starred):
            return self._assign(target.value, bound)
        else:
            self._read(target, bound)
        return bound

    def _follow(self, statements: Sequence[ast.stmt], bound: frozenset[str]) -> frozenset[str] | None:
        """None if the end cannot be reached."""
        ends = True
        for statement in statements:
            after = self._follow_statement(statement, bound)
            ends, bound = ends and after is not None, bound if after is None else after
        return bound if ends else None

    def _follow_statement(self, node: ast.stmt, bound: frozenset[str]) -> frozenset[str] | None:
        match node:
            case ast.Assign(targets, value):
                self._read(value, bound)
                for target in targets:
                    bound = self._assign(target, bound)
                return bound
            case ast.AnnAssign(target, _, value):
                self._read(value or target, bound)
                return self._assign(target, bound) if value else bound
            case ast.If(test, body, orelse):
                self._read(test, bound)
                return _in_all(self._follow(body, bound), self._follow(orelse, bound))
            case ast.For(target, source, body, orelse):
                self._read(source, bound)
                self._follow(body, self._assign(target, bound))
                self._follow(orelse, bound)
                return bound
            case ast.While(test, body, orelse):
                self._read(test, bound)
                self._follow(body, bound)
                self._follow(orelse, bound)
                return bound
            case ast.Try(body, handlers, orelse, finalbody):
                tried = self._follow(body, bound)
                ends = [_if_both(tried, self._follow(orelse, bound if tried is None else tried))]
                for handler in handlers:
                    self._read(handler.type or ast.Pass(), bound)
                    ends.append(self._follow(handler.body, bound))
                return _if_both(_in_all(*ends), self._follow(finalbody, bound))
            case ast.With(items, body):
                inside = bound
                for item in items:
                    self._read(item.context_expr, inside)
                    inside = self._assign(item.optional_vars, inside) if item.optional_vars else inside
                self._follow(body, inside)
                return bound
            case ast.Match(subject, cases):
                self._read(subject, bound)
                for case in cases:
                    self._read(case.pattern, bound)
                    inside = bound.union(_bound_by(walk(case.pattern)))
                    self._read(case.guard or ast.Pass(), inside)
                    self._follow(case.body, inside)
                return bound
        self._read(node, bound)
        if isinstance(node, ast.Return | ast.Raise | ast.Break | ast.Continue):
            return None
        return bound.union(_bound_by([node, *getattr(node, "names", ())]))


def analyzed(code: CodeType) -> Function:
    """Raises Unsupported if the function cannot be compiled."""
    found = _analyzed(code, code.co_filename)
    if isinstance(found, str):
        raise Unsupported(found)
    return found


@lru_cache(maxsize=512)
def _analyzed(code: CodeType, path: str) -> Function | str:
    """The path is part of the key, since code objects compare equal without it."""
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_ITERABLE_COROUTINE):
        return "it is a coroutine"
    try:
        return Function(code, *definition_of(code))
    except Unsupported as reason:
        return str(reason)


def parameters_of(node: ScopeNode) -> list[ast.arg]:
    if isinstance(node, Comprehension):
        return []
    given = node.args
    return [each for each in (*given.posonlyargs, *given.args, *given.kwonlyargs, given.vararg, given.kwarg) if each]


def own_nodes(scope: ScopeNode) -> Iterator[ast.AST]:
    """The nodes that are evaluated in the scope. That includes an inner scope's node, but not its body."""
    pending = list(_body_of(scope))
    while pending:
        yield (node := pending.pop())
        pending += _outer_parts(node) if isinstance(node, ScopeNode) else children(node)


def _body_of(scope: ScopeNode) -> Sequence[ast.AST]:
    if isinstance(scope, Definition):
        return scope.body if isinstance(scope, ast.FunctionDef) else [scope.body]
    first = scope.generators[0]
    return [first.target, *first.ifs, *(part for part in children(scope) if part is not first)]


def _outer_parts(scope: ScopeNode) -> list[ast.expr]:
    if isinstance(scope, Comprehension):
        return [scope.generators[0].iter]
    defaults = [*scope.args.defaults, *filter(None, scope.args.kw_defaults)]
    return [*getattr(scope, "decorator_list", ()), *defaults]


def _evaluated_later(scope: ScopeNode) -> Iterator[ast.Name]:
    return (part for root in _body_of(scope) for part in walk(root) if isinstance(part, ast.Name))


def _bound_by(nodes: Iterable[object]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            yield node.id
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif isinstance(node, ast.FunctionDef | ast.ExceptHandler | ast.MatchAs | ast.MatchStar) and node.name:
            yield node.name
        elif isinstance(node, ast.MatchMapping) and node.rest:
            yield node.rest


def _escaping_walruses(scopes: Iterable[ScopeNode]) -> Iterator[str]:
    """A `:=` in a comprehension assigns a variable of the function around it."""
    for scope in scopes:
        own = list(own_nodes(scope)) if isinstance(scope, Comprehension) else []
        yield from (part.target.id for part in own if isinstance(part, ast.NamedExpr))
        yield from _escaping_walruses(part for part in own if isinstance(part, ScopeNode))


def _identity_test(function: Definition, nodes: Sequence[ast.AST]) -> int | None:
    """The line of the first `is` with neither a constant, a global, a type nor `self` on one side."""

    def is_fixed(node: ast.expr) -> bool:
        if isinstance(node, ast.Call):
            return getattr(node.func, "id", None) == "type"
        is_self = getattr(node, "id", None) in ("self", "cls")
        while isinstance(node, ast.Attribute):
            node = node.value
        if not isinstance(node, ast.Name):
            return isinstance(node, ast.Constant)
        parameters = [each.arg for each in (*parameters_of(function), *nodes) if isinstance(each, ast.arg)]
        return is_self or node.id not in (*parameters, *_bound_by(nodes))

    for node in nodes:
        if isinstance(node, ast.Compare):
            for op, left, right in zip(node.ops, [node.left, *node.comparators], node.comparators, strict=False):
                if isinstance(op, ast.Is | ast.IsNot) and not (is_fixed(right) or is_fixed(left)):
                    return node.lineno
    return None


def _notices_closing(node: ast.AST) -> bool:
    def yields(roots: Iterable[ast.AST]) -> bool:
        return any(isinstance(part, ast.Yield | ast.YieldFrom) for root in roots for part in walk(root))

    def names_errors(caught: ast.expr | None) -> bool:
        if isinstance(caught, ast.Tuple):
            return all(map(names_errors, caught.elts))
        name = str(getattr(caught, "id", None) or getattr(caught, "attr", ""))
        return name.endswith(("Error", "Exception")) and name != "BaseException"

    if isinstance(node, ast.Try) and not node.finalbody and all(names_errors(each.type) for each in node.handlers):
        return yields(node.handlers)
    return isinstance(node, ast.Try | ast.With) and yields([node])


def _in_all(*ends: frozenset[str] | None) -> frozenset[str] | None:
    reached = [end for end in ends if end is not None]
    return frozenset.intersection(*reached) if reached else None


def _if_both(first: frozenset[str] | None, second: frozenset[str] | None) -> frozenset[str] | None:
    return None if first is None or second is None else first | second
