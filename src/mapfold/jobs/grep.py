"""Keep the lines that match a regular expression, in input order.

$ mapfold run grep logs/ --pattern 'error|warning' --ignore-case
"""

import mapfold as mf

input_format = "text"


def pipeline(
    lines: mf.Dataset[str], *, pattern: str, ignore_case: bool = False, invert: bool = False
) -> mf.Dataset[str]:
    """
    Args:
        pattern: A regular expression in Python's syntax, which may match anywhere in the line.
        ignore_case: Match upper and lower case alike.
        invert: Keep the lines that do not match.
    """
    try:
        return lines.filter(mf.matches(pattern, ignore_case=ignore_case, invert=invert))
    except mf.UsageError as error:
        raise mf.UsageError(f"--pattern {error}") from None
