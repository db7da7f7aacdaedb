from collections.abc import Callable, Mapping
from typing import Any

from mapfold.formats.schema.types import Type

class Screen:
    """Tells quickly which values cannot widen a type that is being inferred."""

    @property
    def column(self) -> Type: ...
    def __init__(self, column: Type, depth: int = 0) -> None: ...
    def holds(self, value: Any) -> bool:
        """Whether the value is valid, and leaves the type as it is. May say no when unsure."""
    def holds_numbered(self, fields: tuple[Any, ...]) -> bool:
        """The same for a row that is a tuple, whose columns are numbered. False for an empty one."""

class Shortcut:
    """A column's converter. It gives back a value that plainly fits, and passes any other to `convert`."""

    def __init__(self, column: Type, convert: Callable[[Any], Any]) -> None: ...
    def __call__(self, value: Any) -> Any: ...

def convert_fields(converters: Mapping[str, Callable[[Any], Any]], fields: dict[Any, Any]) -> tuple[Any, ...] | None:
    """Converts each column's field, taking None for a missing one. Gives None if some field has no column."""

def convert_in_order(converters: dict[str, Callable[[Any], Any]], fields: tuple[Any, ...]) -> tuple[Any, ...]:
    """The same for a tuple with one field for each converter."""
