"""The models count rows, so they protect people only if each has one: in the table, and over all its batches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from shutil import rmtree

import mapfold as mf
from mapfold import tables
from mapfold.anonymize import measuring
from mapfold.anonymize.errors import UnmetRequest
from mapfold.anonymize.models import Models
from mapfold.anonymize.spec import Spec
from mapfold.sizes import amount

_RISK = "A person with several rows counts several times towards k"


def repeated_identifiers(table: mf.Table, spec: Spec) -> int:
    """The rows whose identifiers an earlier row has too. Unless they are allowed, there are none."""
    if not spec.identifying:
        return 0
    found = measuring.risks(_identities(table, spec), ["person"], [], Models(1))
    if (count := found.rows - found.classes) and not spec.allow_repeats:
        raise UnmetRequest(
            f"an earlier row's {' and '.join(map(repr, spec.identifying))} is repeated in {amount(count, 'row')}. "
            f"{_RISK}, so keep one row for each. If they are different people, name an --identifier that tells them "
            "apart, or give --allow-repeats"
        )
    return count


def remember(table: mf.Table, spec: Spec, path: Path) -> None:
    """Writes 64 bits for each row, by which a later batch is found to have the same person."""
    query = "SELECT md5_number_lower(person) AS person FROM people"
    mf.sql(query, people=_identities(table, spec)).write_parquet(path, overwrite=True)


@contextmanager
def admitted(table: mf.Table, spec: Spec, earlier: Sequence[Path], path: Path) -> Iterator[int]:
    """Remembers a batch unless the block fails. Gives its rows of people in earlier batches, if those are allowed."""
    try:
        remember(table, spec, path)
        yield _known_again(spec, earlier, path)
    except BaseException:
        rmtree(path, ignore_errors=True)
        raise


def _known_again(spec: Spec, earlier: Sequence[Path], path: Path) -> int:
    # The inner join comes first so that the earlier rows, which are many, are only scanned.
    query = "SELECT count(*) AS n FROM batch SEMI JOIN (FROM earlier SEMI JOIN batch USING (person)) USING (person)"
    count: int = mf.sql(query, batch=mf.read_table(path), earlier=mf.read_table(earlier)).take(1)[0]["n"]
    if count and not spec.allow_repeats:
        same = " and ".join(map(repr, spec.identifying)) or "values in every column"
        raise UnmetRequest(
            f"the batch has {amount(count, 'row')} with the same {same} as a row of an earlier batch. Two classes that "
            "share a person can give them away, so give only the new rows. If they are different people, give "
            "--allow-repeats"
        )
    return count


def _identities(table: mf.Table, spec: Spec) -> mf.Table:
    """A row's identifiers as one text, or all its columns if none is named. Rows with no identifier are left out."""
    cells = [f"coalesce(CAST({tables.quote(n)} AS VARCHAR), '')" for n in sorted(spec.identifying or table.columns)]
    condition = ""
    if spec.identifying:
        cells = [f"lower(trim({cell}))" for cell in cells]
        condition = f"WHERE concat({', '.join(cells)}) != ''"
    return mf.sql(f"SELECT concat_ws(chr(31), {', '.join(cells)}) AS person FROM t {condition}", t=table)
