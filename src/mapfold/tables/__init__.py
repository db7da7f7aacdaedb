"""Tables: Arrow batches as records, with DuckDB for a task's local work."""

from typing import TYPE_CHECKING

from mapfold.extras import lazy_exports

if TYPE_CHECKING:
    from mapfold.tables.duck import Spool, connect, quote
    from mapfold.tables.lookup import Lookup
    from mapfold.tables.manifest import Manifest, read_manifest
    from mapfold.tables.opening import InputLayout, as_table, from_batches, input_layout, read_table
    from mapfold.tables.table import Table

__all__ = [
    "InputLayout",
    "Lookup",
    "Manifest",
    "Spool",
    "Table",
    "as_table",
    "connect",
    "from_batches",
    "input_layout",
    "quote",
    "read_manifest",
    "read_table",
]

_MODULES = ("duck", "table", "opening", "manifest", "lookup")

if not TYPE_CHECKING:
    __getattr__, __dir__ = lazy_exports(globals(), dict.fromkeys(_MODULES, "tables"))
