"""mapfold images sheet."""

from __future__ import annotations

import os
from functools import partial

from mapfold.cli.images.options import image_parser, images_of, parse, running
from mapfold.errors import InputError, UsageError
from mapfold.extras import require
from mapfold.images import Image
from mapfold.images.kinds import has_image_suffix
from mapfold.images.options import size_pair
from mapfold.log import log_line
from mapfold.plan.endings import Target
from mapfold.settings import whole_number
from mapfold.storage.outputs import output_at
from mapfold.storage.writing import PartFile
from mapfold.task.program import KeepRecords


def main(arguments: list[str]) -> None:
    parser = image_parser("sheet", "Draw images side by side, with their names.", "photos.hib -o sheet.png")
    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", required=True, metavar="FILE", help="a .png, .jpg or .webp file")
    add("--overwrite", action="store_true", help="replace that file")
    add("--tiles", type=int, default=48, metavar="N", help="draw the first N images (default: 48)")
    add("--sample", type=float, metavar="FRACTION", help="choose among this random share of the images")
    add("--size", type=int, default=160, metavar="N", help="of each tile, in pixels (default: 160)")
    add("--columns", type=int, metavar="N", help="(default: enough for a wide sheet)")
    given = parse(parser, arguments)
    if not has_image_suffix(given.output):
        raise UsageError(f"the sheet is a picture, so name it like sheet.png, not {given.output}")
    drawing = require("mapfold.images.sheet", "images")
    drawing.layout(whole_number(given.tiles, "--tiles", 1), *size_pair(given.size), given.columns)
    output = output_at(given.output, given.overwrite, single_file=True)
    try:
        with running(given) as engine:
            images = images_of(given)
            if given.overwrite:  # The sheet is an image too, and could be one of those that it shows.
                output.check_apart_from(engine.plan([Target(images.node, KeepRecords())]).input_paths)
            output.open(keep_staged=False)
            chosen = images if given.sample is None else images.sample(given.sample)
            tiles = chosen.map(partial(drawing.tile_of, given.size)).take(given.tiles)
        if not tiles:
            raise InputError("there are no images to draw")
        picture = drawing.contact_sheet(tiles, given.columns)
        file = PartFile(output.staging, given.output, "sheet")
        file.write(Image.from_pixels(picture, format=os.path.splitext(given.output)[1]).data)
        output.commit([file.finish()], {})
    finally:
        output.close(keep_staged=False)
    if not given.quiet:
        log_line(f"Drew {len(tiles):,} image{'s' * (len(tiles) > 1)} in {output.name}")
