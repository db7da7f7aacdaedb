"""mapfold images: a module for each of its commands."""

from __future__ import annotations

from mapfold.cli.parser import Parser, choosing_parser

COMMANDS = {
    "pack": "put image files into a bundle",
    "info": "count and describe images",
    "extract": "write a bundle's images as files",
    "thumbnails": "make a small copy of each image",
    "sheet": "draw a contact sheet",
    "download": "turn a list of URLs into bundles",
}


def parser() -> Parser:
    description = "Work with HIB bundles, WebDataset shards and folders of images."
    return choosing_parser("images", description, "mapfold images pack photos/ -o photos.hib", COMMANDS)


def main(arguments: list[str]) -> int:
    """Reached only when the first argument is none of COMMANDS, so it ends in the help or a usage error."""
    parser().parse_args(arguments[:1])
    return 0
