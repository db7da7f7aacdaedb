"""A listed file, and the rule for which names count as input."""

from __future__ import annotations

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

# Cameras name a photograph in Adobe RGB with an underscore first, as in _DSC0001.JPG and _MG_0001.JPG.
_PHOTOGRAPH = re.compile(r"_\w{3}\d{4}.*\.(jpe?g|png|tiff?|webp|avif)", re.IGNORECASE)


class InputFile(NamedTuple):
    name: str  # As the user would write it, without any credentials.
    path: str
    size: int  # Bytes appended after the listing are not read, so every attempt sees the same records.
    version: int  # Changes when the file is rewritten.
    spooled: bool = False  # A copy of a stream, which only the driver's machine has.
    is_plain: bool = False  # Not compressed as a whole, whatever its name says.


def is_hidden(name: str) -> bool:
    return name.startswith((".", "_")) and not _PHOTOGRAPH.fullmatch(name)


def visible_matches(pattern: str, matches: Iterable[str]) -> list[str]:
    """A hidden name matches only a part of the pattern that itself starts with a dot or an underscore."""
    asked = [part for part in pattern.split("/") if is_hidden(part)]
    return sorted(
        match
        for match in matches
        if all(any(fnmatchcase(name, part) for part in asked) for name in match.split("/") if is_hidden(name))
    )
