"""Walks a tar file's headers. `tarfile` itself takes a damaged or missing header for the end of the archive."""

from __future__ import annotations

import tarfile
from collections.abc import Iterator
from typing import NamedTuple

from mapfold.images.container import damaged
from mapfold.images.contents import OpenFile
from mapfold.sizes import MB

BLOCK = 512
END = bytes(2 * BLOCK)
_EMPTY = bytes(BLOCK)
_LONGEST_EXTENSION = MB
_DESCRIBING_THE_NEXT = (tarfile.XHDTYPE, tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK)


class Member(NamedTuple):
    name: str
    start: int  # Of its first header.
    offset: int  # Of its contents.
    size: int
    is_file: bool  # False for a link or a sparse file, whose contents are not stored here in one run.


def members(file: OpenFile, start: int) -> Iterator[Member]:
    """Without folders. It reads on past an end marker, so archives that were joined end to end lose nothing."""
    position, has_ended = start, False
    overrides: dict[str, str] = {}
    while (block := file.read(position, BLOCK)) or not has_ended:
        if len(block) < BLOCK:
            raise damaged(file.name, "it ends before tar's end marker")
        position += BLOCK
        if block == _EMPTY:
            start, has_ended = position, True
            continue
        try:
            header = tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
            size = header.size if header.type in _DESCRIBING_THE_NEXT else int(overrides.get("size", header.size))
            if size < 0 or size > (2**60 if file.is_compressed else file.listed.size - position):
                raise ValueError("its member runs past the end of the file")
            if header.type in _DESCRIBING_THE_NEXT:
                overrides |= _extension(file, header, position)
        except (tarfile.HeaderError, ValueError) as error:
            raise damaged(file.name, f"in the tar header at byte {position - BLOCK:,}, {error}") from None
        offset, position, has_ended = position, position + size + -size % BLOCK, False
        if header.type not in _DESCRIBING_THE_NEXT:
            if not (header.isdir() or header.type == tarfile.XGLTYPE):
                is_sparse = header.type == tarfile.GNUTYPE_SPARSE or any("sparse" in key for key in overrides)
                yield Member(overrides.get("path", header.name), start, offset, size, header.isreg() and not is_sparse)
            start, overrides = position, {}


def _extension(file: OpenFile, header: tarfile.TarInfo, offset: int) -> dict[str, str]:
    if header.size > _LONGEST_EXTENSION:
        raise ValueError("an extension is too long")
    data = file.read(offset, header.size)
    if header.type != tarfile.XHDTYPE:
        return {"path": _text(data.rstrip(b"\0"))} if header.type == tarfile.GNUTYPE_LONGNAME else {}
    fields, position = {}, 0
    while position < len(data):  # Each field is "LENGTH KEY=VALUE\n".
        space = data.index(b" ", position)
        end = position + int(data[position:space])
        if end <= space:
            raise ValueError("an extension has a bad length")
        key, _, value = _text(data[space + 1 : end - 1]).partition("=")
        fields[key], position = value, end
    return fields


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def member_bytes(name: str, data: bytes) -> bytes:
    """With no owner or time, so that the same images give the same archive."""
    header = tarfile.TarInfo(name)
    header.size = len(data)
    return header.tobuf(tarfile.PAX_FORMAT, "utf-8") + data + bytes(-len(data) % BLOCK)
