"""Chooses a table's columns and rows. Over stored rows, the choice goes down into the reading."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from mapfold.engine import current_engine
from mapfold.formats.base import Split
from mapfold.plan import logical
from mapfold.tables import batches, duck, steps
from mapfold.tables.arrow import Schema
from mapfold.tables.frame import Frame
from mapfold.tables.stored import Condition, FirstRows, ListedSource, Stored


class Scan(NamedTuple):
    stored: Stored
    outputs: Mapping[str, tuple[str, ...]]  # Each name, with the stored column and the fields within it.
    conditions: tuple[Condition, ...] = ()

    @classmethod
    def of(cls, stored: Stored) -> Scan:
        return cls(stored, {name: (name,) for name in stored.schema.names})

    @property
    def is_plain(self) -> bool:
        """Its columns are stored ones, under their own names."""
        return all(path == (name,) for name, path in self.outputs.items())

    def frame(self) -> Frame:
        used = {path[0] for path in self.outputs.values()}.union(*(each.columns for each in self.conditions))
        columns = [name for name in self.stored.schema.names if name in used]
        frame = read(self.stored, columns, self.stored.splits(columns, self.conditions))
        if self.conditions:
            frame = _filtered(frame, " AND ".join(f"({condition.sql})" for condition in self.conditions))
        if list(self.outputs) != columns or not self.is_plain:
            frame = _projected(frame, self.outputs)
        return frame._replace(scan=self)


def read(stored: Stored, columns: Sequence[str], splits: Sequence[Split]) -> Frame:
    which = f"{len(columns)} of {len(stored.schema)} columns of " * (len(columns) < len(stored.schema))
    description = "\n    ".join([f"read {which}{stored.name}", *stored.describe(splits)])
    if (limit := current_engine().settings.limit) is not None and any(splits):
        splits = [(FirstRows([piece for split in splits for piece in split], limit),)]
    source = ListedSource(description, splits, stored.paths)
    return Frame(logical.Read(source), batches.empty(stored.schema).select(columns).schema, stored.size_of(columns))


def selected(frame: Frame, names: Sequence[str]) -> Frame:
    paths = {name: batches.path_of(name, frame.schema) for name in names}
    if scan := frame.scan:
        return scan._replace(outputs={name: scan.outputs[path[0]] + path[1:] for name, path in paths.items()}).frame()
    return _projected(frame, paths)


def where(frame: Frame, condition: Condition) -> Frame:
    if frame.scan and all(frame.scan.outputs[name] == (name,) for name in condition.columns):
        return frame.scan._replace(conditions=(*frame.scan.conditions, condition)).frame()
    return _filtered(frame, condition.sql)


def schema_of(query: str, schemas: Mapping[str, Schema]) -> Schema:
    """Of a query's result, which is found without running it."""
    with duck.describing(schemas) as connection:
        return connection.sql(query).limit(0).to_arrow_table().schema


def _projected(frame: Frame, paths: Mapping[str, tuple[str, ...]]) -> Frame:
    project = partial(batches.projected, paths)
    return frame.each(project, f"select {', '.join(paths)}", project(batches.empty(frame.schema)).schema)


def _filtered(frame: Frame, condition: str) -> Frame:
    return frame.through(partial(steps.filter_task, condition), f"keep the rows where {condition}", frame.schema)
