"""Average images as light, each cropped to one size. Writes mean.png, and mean.npy with the linear values.

$ mapfold run mean-image photos/ -o mean/ --size 320x200
"""

from collections.abc import Iterator
from typing import Any

import mapfold as mf
from mapfold.images import Image
from mapfold.images.options import size_in
from mapfold.images.results import ResultFiles

input_format = "images"
output_format = ResultFiles()


def pipeline(images: mf.Dataset[Image], *, size: str = "256") -> mf.Dataset[tuple[str, Any]]:
    """
    Args:
        size: In pixels: one number, or 320x200.
    """
    sides = size_in(size)
    light = images.map(lambda image: image.pixels(sides, "cover", linear=True))
    return light.map_partitions(add_up).reduce(average, partitions=1)


def add_up(arrays: Iterator[Any]) -> Iterator[tuple[None, tuple[int, Any]]]:
    """One total for each task, so that almost nothing is shuffled."""
    count, total = 0, 0.0
    for array in arrays:
        count += 1
        total += array.astype("float64")
    yield None, (count, total)


def average(_: None, totals: Iterator[tuple[int, Any]]) -> Iterator[tuple[str, Any]]:
    count, total = 0, 0.0
    for more, subtotal in totals:
        count += more
        total += subtotal
    if not count:
        raise mf.InputError("there are no images to average")
    yield "mean.png", total / count
    yield "mean.npy", total / count
