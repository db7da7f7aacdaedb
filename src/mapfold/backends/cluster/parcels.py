"""Blocks in the form in which a cluster moves them. No step here decodes a record.

A parcel is a few consecutive frames of one block. Every producer sends every consumer at least one, even with no
frames, so that each consumer learns which attempt of each producer it has read.
"""

from __future__ import annotations

import mmap
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pickle import PickleBuffer
from typing import Any, BinaryIO, NamedTuple

from isal.isal_zlib import crc32

from mapfold.shuffle.blocks import FENCE_SIZE, Block, Frame
from mapfold.shuffle.ranges import Boundary, blocks_in_range
from mapfold.shuffle.run_file import RunFile, read_at
from mapfold.sizes import MB
from mapfold.task.body import FedBlocks
from mapfold.task.messages import digest_of_inputs

_PARCEL_SIZE = 2 * MB


class Parcel(NamedTuple):
    wave: str
    producer: int
    digest: int  # Of the producer's whole output.
    route: int  # The task that it is for.
    partition: int = 0
    sequence: int = 0
    frames: Sequence[Frame] = ()  # Their offsets are those of the producer's file, and so give their order.
    data: Any = b""  # The frames, back to back, in any buffer.

    def block(self) -> Block:
        data, start = memoryview(self.data), self.frames[0].offset if self.frames else 0

        def read(offset: int, size: int) -> bytes:
            return bytes(data[offset - start : offset - start + size])

        return Block(self.producer, self.sequence, list(self.frames), read, partition=self.partition)


def parcels_of(runs: RunFile, wave: str, producer: int, routes: int) -> Iterator[Parcel]:
    """In order of partition. They view the file without copying it, and stay valid after it is removed."""
    with open(runs.path, "rb") as file:
        data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    for partition in range(runs.partitions):
        blocks = runs.blocks(producer, partition)
        empty = Parcel(wave, producer, runs.digest, partition * routes // runs.partitions, partition)
        if not blocks:
            yield empty
        for block in blocks:
            for _, chunk in groupby(block.frames, lambda frame: frame.offset // _PARCEL_SIZE):
                frames = list(chunk)
                yield empty._replace(sequence=block.sequence, frames=frames, data=_view(data, 0, frames))


def cut_into_ranges(parcels: Iterable[Parcel], boundaries: Sequence[Boundary]) -> Iterator[Parcel]:
    """Turns one producer's sorted output into partitions. Only the frames that a boundary crosses are copied."""
    announced = False
    for parcel in parcels:
        whole = parcel.block()
        for part in range(len(boundaries) + 1):
            if not announced:
                yield Parcel(parcel.wave, parcel.producer, parcel.digest, part)
            (block,) = blocks_in_range([whole], boundaries, part)
            yield from _trimmed(parcel._replace(route=part), block)
        announced = True


def _trimmed(parcel: Parcel, block: Block) -> Iterator[Parcel]:
    def is_inside(place: int) -> bool:
        above = block.low is None or block.frames[place].fence >= block.low
        if block.high is None:
            return above
        return above and place + 1 < len(block.frames) and block.frames[place + 1].fence < block.high[:FENCE_SIZE]

    for inside, places in groupby(range(len(block.frames)), is_inside):
        frames = [block.frames[place] for place in places]
        if inside:
            yield parcel._replace(frames=frames, data=_view(memoryview(parcel.data), parcel.frames[0].offset, frames))
            continue
        for frame in frames:
            for data in block._replace(frames=[frame]).contents():
                yield parcel._replace(frames=[Frame(frame.offset, len(data), len(data), crc32(data), b"")], data=data)


def _view(data: memoryview, start: int, frames: Sequence[Frame]) -> PickleBuffer:
    return PickleBuffer(data[frames[0].offset - start : frames[-1].offset + frames[-1].stored_size - start])


def spooled(parcels: Iterable[Parcel], file: BinaryIO) -> Iterator[tuple[Parcel, Block]]:
    """For parcels that arrive as a stream, and may not all fit in memory."""
    for parcel in parcels:
        shift = file.tell() - (parcel.frames[0].offset if parcel.frames else 0)
        file.write(parcel.data)

        def read(offset: int, size: int, shift: int = shift) -> bytes:
            return read_at(file.name, offset + shift, size)

        yield parcel._replace(data=b""), parcel.block()._replace(read=read)
    file.flush()


def assemble(received: Iterable[tuple[Parcel, Block]], boundaries: Sequence[Boundary] | None) -> dict[str, FedBlocks]:
    """Joins the parcels of each block again, from any order of arrival. The result is by wave."""
    digests: dict[str, set[tuple[int, int]]] = {}
    parts: dict[tuple[str, int, int, int], list[Block]] = {}
    for parcel, part in received:
        digests.setdefault(parcel.wave, set()).add((parcel.producer, parcel.digest))
        if part.frames:
            parts.setdefault((parcel.wave, part.producer, part.partition, part.sequence), []).append(part)
    return {
        wave: FedBlocks(
            [_joined(pieces) for name, pieces in parts.items() if name[0] == wave],
            digest_of_inputs((digest for _, digest in sorted(found)), boundaries),
        )
        for wave, found in digests.items()
    }


def _joined(parts: Sequence[Block]) -> Block:
    readers = {frame.offset: part.read for part in parts for frame in part.frames}
    frames = sorted(frame for part in parts for frame in part.frames)
    return parts[0]._replace(frames=frames, read=lambda offset, size: readers[offset](offset, size))
