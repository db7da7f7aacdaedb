"""Keep the lines that match a regular expression, in input order."""

import re

import mapfold as mf

input_format = "text"


def pipeline(
    lines: mf.Dataset[str], *, pattern: str, ignore_case: bool = False, invert: bool = False
) -> mf.Dataset[str]:
    try:
        search = re.compile(pattern, re.IGNORECASE if ignore_case else 0).search
    except re.error as error:
        raise mf.UsageError(f"--pattern is not a valid regular expression: {error}") from None
    return lines.filter((lambda line: not search(line)) if invert else search)
