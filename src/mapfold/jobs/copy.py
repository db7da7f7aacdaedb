"""Pass every record on unchanged, to convert between formats.

$ mapfold run copy sales.csv -o sales.jsonl --single-file
"""

from typing import Any

import mapfold as mf


def pipeline(records: mf.Dataset[Any]) -> mf.Dataset[Any]:
    return records
