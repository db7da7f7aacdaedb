"""mapfold images thumbnails."""

from __future__ import annotations

from functools import partial
from typing import get_args

from mapfold.cli.images import options
from mapfold.cli.images.extract import write_files
from mapfold.errors import UsageError
from mapfold.images import Image
from mapfold.images.options import QUALITY, Fit, checked_quality, size_pair


def main(arguments: list[str]) -> None:
    description = "Make a small, upright copy of each image, without its EXIF."
    parser = options.image_parser("thumbnails", description, "photos.hib -o small.hib --size 128")
    add = options.add_output(parser, "NAME.hib, NAME.tar, or a new folder", (*options.BUNDLES, "files"))
    add("--size", type=_size, default=256, metavar="N|WxH", help="in pixels (default: 256)")
    add("--fit", choices=get_args(Fit), default="contain", help="inside the size, cropped or distorted to fill it")
    add("--image-format", choices=("jpeg", "png", "webp"), default="jpeg", help="(default: jpeg)")
    add("--quality", type=int, default=QUALITY, metavar="N", help=f"from 1 to 100 (default: {QUALITY})")
    given = options.parse(parser, arguments)
    size, quality = size_pair(given.size), checked_quality(given.quality)
    kind = given.output_format or options.bundle_named(given.output) or "files"
    if kind == "hib" and given.image_format == "webp":
        raise UsageError("a HIB cannot hold WebP; write a .tar, or choose another --image-format")
    if kind == "files" and given.overwrite:
        raise UsageError("--overwrite replaces only bundles; a folder of image files may hold your own, so remove it")
    shrink = partial(Image.thumbnail, size=size, fit=given.fit, format=given.image_format, quality=quality)
    with options.running(given):
        small = options.images_of(given).map(shrink)
        result = write_files(small, given) if kind == "files" else options.write_bundles(small, given)
    options.report(given, result)


def _size(text: str) -> tuple[int, int]:
    width, by, height = text.lower().partition("x")
    if not (width.isdecimal() and (height.isdecimal() or not by)):
        raise UsageError(f"--size takes pixels, such as 256 or 320x200, not {text!r}")
    return int(width), int(height or width)
