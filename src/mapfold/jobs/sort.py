"""Sort lines, whole or by one field. Ties keep input order.

$ mapfold run sort counts/ --field 2 --numeric --reverse
"""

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
    """
    Args:
        field: Sort by this one, counting from 1, instead of the whole line.
        separator: What stands between a line's fields.
        numeric: Compare as numbers, instead of as text.
        reverse: Put the greatest first.
    """
    if field is not None and field < 1:
        raise mf.UsageError("--field counts from 1")
    if not separator:
        raise mf.UsageError("--separator cannot be empty")
    convert = mf.number(advice="check --field, or leave out --numeric") if numeric else None
    if field is None:
        return lines.sort(convert, reverse)
    return lines.sort(mf.field(field - 1, convert, separator=separator.replace(r"\t", "\t")), reverse)
