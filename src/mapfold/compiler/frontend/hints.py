"""Guesses at what names and attributes will hold, from what they hold now. No user code is run to find out."""

from __future__ import annotations

import ast
from collections import Counter, defaultdict
from inspect import CO_GENERATOR
from itertools import chain
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
)
from typing import TYPE_CHECKING, Any, NamedTuple

from mapfold.compiler.code import UNKNOWN, Register
from mapfold.compiler.frontend.sources import Definition
from mapfold.compiler.mappers import LibraryMapper

if TYPE_CHECKING:
    from mapfold.compiler.frontend.scopes import Scope

FROM_ITERABLE = chain.from_iterable  # Each reading of it gives another object.

_HEAP_TYPE = 1 << 9
_IMMUTABLE_TYPE = 1 << 8


class Closure(NamedTuple):
    """The hint for a function that compiled code makes."""

    node: Definition
    scope: Scope


class Method(NamedTuple):
    """The hint for a method of an object of which only the class is known."""

    function: FunctionType
    likely_type: type


def hinted(register: Register, hint: Any) -> Register:
    register.hint, register.likely_type = hint, None if hint is UNKNOWN else type(hint)
    return register


def lasting(hint: Any) -> Any:
    """The hint, if the program may keep it alive after its name is rebound. Otherwise something that nothing is."""
    return UNKNOWN if in_class(type(hint), "__del__") is not UNKNOWN else hint


def is_definition(hint: Any) -> bool:
    return issubclass(type(hint), FunctionType | BuiltinFunctionType | ModuleType | type)


def is_generator(hint: Any) -> bool:
    """Whether calling it gives a generator that was written in Python."""
    if type(hint) is Closure:
        return hint.scope.tree.names(hint.node).is_generator
    function = hint.function if type(hint) is Method else hint.__func__ if type(hint) is MethodType else hint
    return type(function) is FunctionType and bool(function.__code__.co_flags & CO_GENERATOR)


def is_users_class(kind: Any) -> bool:
    """Whether its methods may be Python functions that are worth compiling."""
    return (
        kind is not None
        and kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
        and kind not in (Counter, defaultdict)
    )


def builtins_of(function: Any) -> dict[str, Any]:
    builtins: dict[str, Any] = function.__builtins__
    return builtins


def of_global(function: FunctionType, name: str) -> Any:
    return function.__globals__.get(name, builtins_of(function).get(name, UNKNOWN))


def of_cell(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return UNKNOWN


def in_class(kind: type, name: str) -> Any:
    for base in type.__dict__["__mro__"].__get__(kind):
        if name in (members := type.__dict__["__dict__"].__get__(base)):
            return members[name]
    return UNKNOWN


def of_attribute(owner: Any, likely_type: Any, name: str) -> Any:
    kind = type(owner)
    if kind is ModuleType:
        # mapfold's own names load on first use.
        return getattr(owner, name, UNKNOWN) if owner.__name__ == "mapfold" else vars(owner).get(name, UNKNOWN)
    if owner is chain and name == "from_iterable":
        return FROM_ITERABLE
    if issubclass(kind, type):
        found = in_class(owner, name)
        return found if type(found) in (FunctionType, MethodDescriptorType) else _bound(found, owner)
    if likely_type is None or kind in (Closure, Method):
        return UNKNOWN
    found = in_class(likely_type, name)
    if owner is UNKNOWN:
        return Method(found, likely_type) if type(found) is FunctionType else _bound(found, likely_type)
    if type(found) is MemberDescriptorType:
        try:
            return found.__get__(owner)
        except AttributeError:
            return UNKNOWN
    members = in_class(kind, "__dict__")
    if type(members) is GetSetDescriptorType and name in members.__get__(owner):
        return members.__get__(owner)[name]
    return MethodType(found, owner) if type(found) is FunctionType else _bound(found, kind)


def of_expression(scope: Scope, node: ast.AST) -> Any:
    """The hint for a name or a chain of attributes, before any code is written for it."""
    return _of_expression(scope, node)[0]


def of_setting(scope: Scope, node: ast.AST) -> Any:
    """The value of an attribute of one of the library's mappers, which never changes."""
    is_setting = isinstance(node, ast.Attribute) and isinstance(of_expression(scope, node.value), LibraryMapper)
    return of_expression(scope, node) if is_setting else UNKNOWN


def _of_expression(scope: Scope, node: ast.AST) -> tuple[Any, Any]:
    from mapfold.compiler.frontend import scopes

    if isinstance(node, ast.Name):
        if variable := scope.find(node.id):
            return variable.operand.hint, variable.operand.likely_type
        hint = scopes.hint_of(scope, node.id)
    elif isinstance(node, ast.Attribute):
        hint = of_attribute(*_of_expression(scope, node.value), scope.tree.mangled(node.attr))
    else:
        hint = node.value if isinstance(node, ast.Constant) else UNKNOWN
    return hint, None if hint is UNKNOWN else type(hint)


def _bound(found: Any, owner: type) -> Any:
    """What a class's member is when it is read, unless that depends on the instance or runs code."""
    if type(found) is staticmethod:
        return found.__func__
    if type(found) is classmethod:
        return MethodType(found.__func__, owner)
    return found if in_class(type(found), "__get__") is UNKNOWN else UNKNOWN
