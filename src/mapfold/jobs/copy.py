"""Pass every record on unchanged, to convert between formats."""

from typing import Any

import mapfold as mf


def pipeline(records: mf.Dataset[Any]) -> mf.Dataset[Any]:
    return records
