"""mapfold images extract."""

from __future__ import annotations

import argparse

from mapfold.cli.images.options import image_parser, images_of, is_culled, parse, report, running
from mapfold.dataset import Dataset
from mapfold.driver.events import JobResult
from mapfold.errors import UsageError
from mapfold.images import Bundle, Image, extract
from mapfold.sources import from_items
from mapfold.storage.listing import folders_among


def main(arguments: list[str]) -> None:
    parser = image_parser("extract", "Write images as files, byte for byte.", "photos.hib -o photos-again/")
    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", required=True, metavar="DIR", help="a new folder")
    add("--number", type=int, action="append", metavar="N", help="only this image of one bundle, counting from 1")
    given = parse(parser, arguments)
    with running(given):
        images = from_items(numbered(given, given.number)) if given.number else images_of(given)
        result = write_files(images, given)
    report(given, result)


def write_files(images: Dataset[Image], given: argparse.Namespace) -> JobResult:
    if given.resume:
        raise UsageError("only a job that writes bundles can be resumed")
    return extract(images, given.output, apart_from=folders_among(given.inputs))


def numbered(given: argparse.Namespace, numbers: list[int]) -> list[Image]:
    if len(given.inputs) > 1 or is_culled(given):
        raise UsageError("--number takes one bundle, and no culling")
    bundle = Bundle(given.inputs[0], given.max_pixels, given.max_file_size)
    for number in numbers:
        if not 1 <= number <= len(bundle):
            raise UsageError(f"there is no image {number}: {bundle.name} has {len(bundle):,}, counted from 1")
    return [bundle[number - 1] for number in numbers]
