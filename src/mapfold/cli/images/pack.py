"""mapfold images pack."""

from __future__ import annotations

from mapfold.cli.images.options import add_output, image_parser, images_of, parse, report, running, write_bundles
from mapfold.images import Image


def main(arguments: list[str]) -> None:
    description = "Put images into a bundle, byte for byte. It also joins bundles, and converts between their formats."
    parser = image_parser("pack", description, "photos/ -o photos.hib")
    add = add_output(parser, "NAME.hib, NAME.tar, or a folder for a bundle from each task")
    add("--convert", action="store_true", help="store as PNG the formats that a HIB cannot hold, such as WebP")
    add("--no-verify", action="store_true", help="do not decode each image to see that it is whole")
    given = parse(parser, arguments)
    with running(given):
        images = images_of(given)
        result = write_bundles(images if given.no_verify else images.map(Image.verify), given, given.convert)
    report(given, result)
