"""What the image commands share: their input, its culling, the bundle they write and the engine that runs them."""

from __future__ import annotations

import argparse
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from mapfold.cli.conversion import setting
from mapfold.cli.options import add_engine_options, engine_keywords
from mapfold.cli.running import command_engine
from mapfold.cli.summary import summary
from mapfold.dataset import Dataset
from mapfold.driver.events import JobResult
from mapfold.engine import Engine
from mapfold.errors import UsageError
from mapfold.formats import registry
from mapfold.formats.output import OutputFormat
from mapfold.images import HibOutput, Image, WebDatasetOutput
from mapfold.images.contents import MAX_FILE_SIZE, MAX_PIXELS
from mapfold.images.culling import Unwanted
from mapfold.log import log_line
from mapfold.sources import read_images

BUNDLES = ("hib", "webdataset")
_OTHER_ARCHIVES = (".zip", ".tgz", ".7z")


def command_parser(command: str, description: str, example: str, inputs: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"mapfold images {command}",
        usage=f"mapfold images {command} INPUT... [options]",
        description=description,
        epilog=f"example:\n  mapfold images {command} {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("inputs", metavar="INPUT", nargs="+", help=inputs)
    add("-q", "--quiet", action="store_true", help="show no progress and no summary")
    add = parser.add_argument_group("limits").add_argument
    add("--max-pixels", type=int, default=MAX_PIXELS, metavar="N", help=f"of one image (default: {MAX_PIXELS})")
    add("--max-file-size", default=MAX_FILE_SIZE, metavar="SIZE", help="of one image (default: 64MB)")
    add("--limit", type=int, metavar="N", help="read only the first N records, for a trial run")
    add("--split-size", metavar="SIZE", help="input for each map task (default: by the input's size)")
    return parser


def image_parser(command: str, description: str, example: str) -> argparse.ArgumentParser:
    parser = command_parser(command, description, example, "a .hib, a .tar, an image file, a folder or a glob")
    add = parser.add_argument_group("culling").add_argument
    add("--min-side", type=int, default=0, metavar="PIXELS", help="keep images at least this wide and high")
    add("--where", type=setting, action="append", metavar="KEY=VALUE", help="keep images with this metadata")
    return parser


def parse(parser: argparse.ArgumentParser, arguments: list[str]) -> argparse.Namespace:
    add_engine_options(parser)
    given = parser.parse_intermixed_args(arguments)
    if "output_format" in given and given.output.lower().endswith(_OTHER_ARCHIVES):
        raise UsageError(f"a bundle is called NAME.hib or NAME.tar, and {given.output} would be a folder")
    return given


def images_of(given: argparse.Namespace) -> Dataset[Image]:
    cull = Unwanted(given.min_side, given.where or []) if is_culled(given) else None
    return read_images(given.inputs, cull, max_pixels=given.max_pixels, max_file_size=given.max_file_size)


def is_culled(given: argparse.Namespace) -> bool:
    return bool(given.min_side or given.where)


def add_output(parser: argparse.ArgumentParser, help: str, formats: tuple[str, ...] = BUNDLES) -> Any:
    """Returns the group's `add_argument`."""
    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", required=True, metavar="PATH", help=help)
    add("--output-format", choices=formats, help=f"for a folder (default: {formats[-1]})")
    add("--overwrite", action="store_true", help="replace earlier bundles, once the new ones are complete")
    return add


def bundle_named(path: str) -> str | None:
    """The format, if the path names one bundle."""
    entry = registry.by_extension(path)
    return entry.name if entry and entry.name in BUNDLES else None


def bundle_format(given: argparse.Namespace, convert: bool) -> OutputFormat:
    return HibOutput(convert) if (given.output_format or bundle_named(given.output)) == "hib" else WebDatasetOutput()


def write_bundles(images: Dataset[Image], given: argparse.Namespace, convert: bool = False) -> JobResult:
    write = partial(images.write, given.output, bundle_format(given, convert), given.overwrite)
    result: JobResult = write(single_file=bundle_named(given.output) is not None)
    return result


def running(given: argparse.Namespace) -> AbstractContextManager[Engine]:
    return command_engine(given, engine_keywords(given))


def report(given: argparse.Namespace, result: JobResult) -> None:
    if not given.quiet:
        log_line(summary(result))
