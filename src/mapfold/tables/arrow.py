"""pyarrow, and names for its classes, which it declares no types for."""

from __future__ import annotations

from typing import Any

from mapfold.extras import require

pa = require("pyarrow", "tables")
pc = require("pyarrow.compute", "tables")

Array = Any
ArrowTable = Any
DataType = Any
RecordBatch = Any
Schema = Any
