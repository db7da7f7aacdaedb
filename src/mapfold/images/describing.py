"""Headers as plain records, and their totals."""

from __future__ import annotations

from typing import Any

from mapfold.images.image import Image

Tally = tuple[int, int, int, int, int, int]  # Images, bytes, and the least and greatest width and height.
_FIELDS = ("name", "format", "width", "height", "bands", "mode", "orientation", "file_size", "metadata")


def described(image: Image) -> dict[str, Any]:
    return {field: getattr(image.header, field) for field in _FIELDS}


def tallied(image: Image) -> tuple[str, Tally]:
    header = image.header
    return header.format, (1, header.file_size, header.width, header.width, header.height, header.height)


class Tallying:
    def create(self) -> Tally | None:
        return None

    def add(self, a: Tally | None, b: Tally | None) -> Tally | None:
        if a is None or b is None:
            return a or b
        return a[0] + b[0], a[1] + b[1], min(a[2], b[2]), max(a[3], b[3]), min(a[4], b[4]), max(a[5], b[5])

    merge = add

    def finish(self, tally: Tally | None) -> Any:
        return tally
