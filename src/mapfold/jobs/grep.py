"""Keep the lines that match a regular expression, in input order."""

import mapfold as mf

input_format = "text"


def pipeline(
    lines: mf.Dataset[str], *, pattern: str, ignore_case: bool = False, invert: bool = False
) -> mf.Dataset[str]:
    try:
        return lines.filter(mf.matches(pattern, ignore_case=ignore_case, invert=invert))
    except mf.UsageError as error:
        raise mf.UsageError(f"--pattern {error}") from None
