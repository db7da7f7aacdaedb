"""Keeps a spreadsheet from running text as a formula, by the apostrophe that marks a cell as text."""

from __future__ import annotations

import re

FIRST_CHARACTERS = frozenset("=+-@\t\r'")
MAYBE_GUARDED = re.compile(r"'[=+\-@\t\r]")

_FORMULA = re.compile(r"'*(?![+-][\d.,]+(?:[eE][+-]?\d+)?%?\Z)[=+\-@\t\r].", re.DOTALL)


def guard(text: str) -> str:
    """Text that only looks guarded gets a second apostrophe, so that `unguard` gives it back."""
    return f"'{text}" if _FORMULA.match(text) and not _is_quotation(text) else text


def unguard(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) and not _is_quotation(text) else text


def _is_quotation(text: str) -> bool:
    """Such as '-v' in a file that another program wrote, which must be read as it is."""
    return text[0] == text[-1] == "'"
