"""mapfold images: a module for each of its commands."""

from __future__ import annotations

import argparse
from importlib import import_module

COMMANDS = {
    "pack": "put image files into a bundle",
    "info": "count and describe images",
    "extract": "write a bundle's images as files",
    "thumbnails": "make a small copy of each image",
    "sheet": "draw a contact sheet",
    "download": "turn a list of URLs into bundles",
}


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="mapfold images",
        description="Work with HIB bundles, WebDataset shards and folders of images.",
        epilog="example:\n  mapfold images pack photos/ -o photos.hib",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary, add_help=False)
    command = parser.parse_args(arguments[:1]).command
    import_module(f"{__name__}.{command}").main(arguments[1:])
    return 0
