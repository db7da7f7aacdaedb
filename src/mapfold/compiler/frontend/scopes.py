"""Variables: where each lives, and how it is read, assigned and captured.

A local variable is a register. It gets a cell as well at the moment when a real function or generator captures it,
and from then on each assignment also writes the cell.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import TYPE_CHECKING, Any

from mapfold.compiler.code import UNKNOWN, Constant, Operand, Register
from mapfold.compiler.frontend import hints
from mapfold.compiler.frontend.analysis import Function, Names, ScopeNode
from mapfold.compiler.frontend.builder import Builder, Python, kept
from mapfold.compiler.frontend.stubs import Frame

if TYPE_CHECKING:
    from mapfold.compiler.frontend.functions import Activation


class Variable:
    def __init__(self, operand: Operand, names: Names, name: str, frame: Frame) -> None:
        self.operand = operand  # A parameter that is never assigned is its argument's own operand.
        self.cell: Register | None = None
        self.is_shared = name in names.shared
        self.is_volatile = name in names.volatile
        self.frame = frame


class Scope:
    """One compiled copy of a function, a lambda or a comprehension."""

    def __init__(self, frame: Frame, node: ast.AST, is_engine: bool) -> None:
        self.frame = frame
        self.node = node
        self.is_engine = is_engine  # It is mapfold's own, so nobody rebinds what it uses.
        self.shown_at: ast.AST | None = None  # The one position of code that stands in for a built-in.
        self.variables: dict[str, Variable] = {}
        self.declared_global: set[str] = set()
        self.enclosing: Scope | None = None  # Where its free variables are, if that is compiled too.
        self.callers: tuple[ast.AST, ...] = ()
        self.is_open = True
        self.closures: dict[ast.AST, Register] = {}  # Holds the function that each `def` or lambda last made.
        self.activation: Activation | None = None
        self.function: FunctionType  # The outermost one, which has the globals and the cells.
        self.tree: Function

    def find(self, name: str) -> Variable | None:
        if name in self.variables or name in self.declared_global:
            return self.variables.get(name)
        return self.enclosing.find(name) if self.enclosing else None

    def outer_cell(self, name: str) -> Any:
        """The cell of a variable that the outermost function has captured, or None."""
        scope: Scope | None = self
        while scope and name not in scope.declared_global:
            scope = scope.enclosing
        free = self.function.__code__.co_freevars
        return (self.function.__closure__ or ())[free.index(name)] if scope is None and name in free else None


def declare(builder: Builder, scope: Scope, node: ScopeNode, arguments: Mapping[str, Operand]) -> None:
    """Gives the scope its variables, with the parameters bound."""
    names = scope.tree.names(node)
    scope.declared_global = names.globals
    unbound: list[Register] = []
    for name in names.variables:
        if name in arguments and name not in names.assigned and name not in names.shared:
            variable = Variable(kept(arguments[name]), names, name, scope.frame)
        else:
            variable = Variable(own := builder.register(), names, name, scope.frame)
            if name in arguments:
                builder.move(own, arguments[name])
                own.hint, own.likely_type = arguments[name].hint, arguments[name].likely_type
            elif name in scope.tree.checked or name in names.captured:
                unbound.append(own)
        if name in names.captured:
            unbound.append(cell := builder.register())
            variable.cell = cell
        scope.variables[name] = variable
    scope.closures = {definition: builder.register() for definition in names.definitions}
    if unbound := [*unbound, *scope.closures.values()]:
        builder.emit("clear", operands=unbound)


def hint_of(scope: Scope, name: str) -> Any:
    if variable := scope.find(name):
        return variable.operand.hint
    if cell := scope.outer_cell(name):
        return hints.of_cell(cell)
    return hints.of_global(scope.function, name)


def is_plain_read(scope: Scope, node: ast.AST) -> bool:
    """Whether evaluating the expression has no effect and cannot fail."""
    if isinstance(node, ast.Name):
        return node not in scope.tree.maybe_unbound and scope.find(node.id) is not None
    return isinstance(node, ast.Constant)


def load(builder: Builder, node: ast.Name) -> Operand:
    scope, name = builder.scope, node.id
    if variable := scope.find(name):
        return _load_local(builder, variable, node)
    hint = hint_of(scope, name)
    if name == "__debug__":
        return Constant(__debug__)
    if cell := scope.outer_cell(name):
        result = builder.compute("get_cell", node, *_raising_free(name, cell), expected=hints.lasting(hint))
    elif scope.is_engine and hint is not UNKNOWN and (name.isupper() or hints.is_definition(hint)):
        return Constant(hint)
    else:
        builder.emit(
            "get_global",
            Constant(scope.function.__globals__),
            Constant(hints.builtins_of(scope.function)),
            out=(result := builder.temporary()),
            python=Python(f"return {name}", (), node),
            name=name,
            expected=hints.lasting(hint),
        )
    return hints.hinted(result, hint)


def store(builder: Builder, node: ast.AST, name: str, value: Operand) -> None:
    scope = builder.scope
    if variable := scope.find(name):
        assert isinstance(variable.operand, Register)
        builder.move(variable.operand, value)
        variable.operand.hint, variable.operand.likely_type = value.hint, value.likely_type
        _write_cell(builder, variable)
    elif cell := scope.outer_cell(name):
        builder.emit("write_cell", Constant(cell), value)
    else:
        builder.emit("set_global", Constant(scope.function.__globals__), value, name=name)


def delete(builder: Builder, node: ast.AST, name: str) -> None:
    """Unbinds a name that is bound."""
    if variable := builder.scope.find(name):
        assert isinstance(variable.operand, Register)
        builder.emit("clear", operands=[variable.operand])
        _write_cell(builder, variable)
    elif cell := builder.scope.outer_cell(name):
        builder.emit("write_cell", Constant(cell))
    else:
        builder.python(node, f"global {name}\ndel {name}")


def capture(builder: Builder, name: str) -> Operand:
    """The variable's cell."""
    if not (variable := builder.scope.find(name)):
        return Constant(builder.scope.outer_cell(name))
    assert variable.cell is not None
    builder.emit("make_cell", variable.cell, variable.operand, out=variable.cell)
    return variable.cell


def _load_local(builder: Builder, variable: Variable, node: ast.Name) -> Operand:
    operand = variable.operand
    if variable.is_shared and variable.cell:
        builder.emit("read_cell", variable.cell, operand)
    if node in builder.scope.tree.maybe_unbound and isinstance(operand, Register):
        is_own = variable.frame is builder.scope.frame
        body, *arguments = (f"{node.id}\n{node.id} = None",) if is_own else _raising_free(node.id, None)
        builder.emit("check_bound", operand, python=Python(body, arguments, node))
    if not variable.is_volatile:
        return operand
    builder.emit("move", operand, out=(copy := builder.temporary()))
    copy.hint, copy.likely_type = operand.hint, operand.likely_type
    return copy


def _write_cell(builder: Builder, variable: Variable) -> None:
    if variable.cell:
        builder.emit("write_cell", variable.cell, variable.operand)


def _raising_free(name: str, cell: object) -> tuple[str, Constant, Constant]:
    message = f"cannot access free variable '{name}' where it is not associated with a value in enclosing scope"
    error: Callable[..., Exception] = NameError
    return f"raise _1({message!r}, name={name!r})", Constant(cell), Constant(error)
