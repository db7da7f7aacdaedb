"""MapReduce for Python: two plain functions, every core, more data than memory."""

from importlib import import_module

from mapfold.version import VERSION as __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mapfold.aggregators import Aggregator, Collect, Count, Max, Mean, Min, Sum
    from mapfold.dataset import Dataset, join_all
    from mapfold.driver.events import JobResult, Progress, Skipped
    from mapfold.engine import Engine
    from mapfold.errors import InputError, JobError, MapfoldError, OutputError, RecordError, UsageError
    from mapfold.formats.base import Batch, Unreadable
    from mapfold.formats.files import InputFormat
    from mapfold.formats.hadoop.lookup import MapFile
    from mapfold.formats.output import LineFormat, OutputFormat, PartWriter
    from mapfold.formats.text import TextInput
    from mapfold.sources import (
        from_items,
        read,
        read_csv,
        read_database,
        read_files,
        read_fixed,
        read_jsonl,
        read_key_values,
        read_mapfile,
        read_parquet,
        read_sequencefile,
        read_text,
        read_xml,
    )
    from mapfold.task.broadcast import Broadcast, broadcast
    from mapfold.task.context import Context, context
    from mapfold.task.counters import counter
    from mapfold.writes import Write, run, write_named

__all__ = [
    "Aggregator",
    "Batch",
    "Broadcast",
    "Collect",
    "Context",
    "Count",
    "Dataset",
    "Engine",
    "InputError",
    "InputFormat",
    "JobError",
    "JobResult",
    "LineFormat",
    "MapFile",
    "MapfoldError",
    "Max",
    "Mean",
    "Min",
    "OutputError",
    "OutputFormat",
    "PartWriter",
    "Progress",
    "RecordError",
    "Skipped",
    "Sum",
    "TextInput",
    "Unreadable",
    "UsageError",
    "Write",
    "__version__",
    "broadcast",
    "context",
    "counter",
    "from_items",
    "join_all",
    "read",
    "read_csv",
    "read_database",
    "read_files",
    "read_fixed",
    "read_jsonl",
    "read_key_values",
    "read_mapfile",
    "read_parquet",
    "read_sequencefile",
    "read_text",
    "read_xml",
    "run",
    "write_named",
]

# Names load on first use, so that a worker never imports the driver. Lighter modules come first.
_MODULES = (
    "errors",
    "task.context",
    "task.counters",
    "task.broadcast",
    "aggregators",
    "formats.base",
    "formats.output",
    "formats.files",
    "formats.text",
    "driver.events",
    "engine",
    "writes",
    "dataset",
    "sources",
    "formats.hadoop.lookup",
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module in _MODULES if name in __all__ else ():
            found = getattr(import_module(f"mapfold.{module}"), name, None)
            if getattr(found, "__module__", None) == f"mapfold.{module}":
                globals()[name] = found
                return found
        raise AttributeError(f"module 'mapfold' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
