"""Sort lines, whole or by one field (counted from 1). Ties keep input order."""

from decimal import Decimal, InvalidOperation

import mapfold as mf

input_format = "text"


def pipeline(
    lines: mf.Dataset[str],
    *,
    field: int | None = None,
    separator: str = "\t",
    numeric: bool = False,
    reverse: bool = False,
) -> mf.Dataset[str]:
    if field is not None and field < 1:
        raise mf.UsageError("--field counts from 1")
    if not separator:
        raise mf.UsageError("--separator cannot be empty")
    separator = separator.replace(r"\t", "\t")

    def key(line: str) -> str | int | Decimal:
        fields = [line] if field is None else line.split(separator, field)[field - 1 :]
        if not fields:
            raise mf.RecordError(f"the line has no field {field}; check --separator")
        return number(fields[0]) if numeric else fields[0]

    return lines.sort(key if field or numeric else None, reverse)


def number(text: str) -> int | Decimal:
    """Not a float, which would call long numbers equal."""
    try:
        return int(text) if text.isdecimal() else Decimal(text)
    except InvalidOperation:
        raise mf.RecordError(f"{text[:50]!r} is not a number; check --field, or leave out --numeric") from None
