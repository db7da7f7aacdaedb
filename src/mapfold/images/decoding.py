"""From a stored picture of any mode to upright sRGB, at the size wanted.

The costly steps come last, when the picture is smallest: a JPEG is decoded at a half, a quarter or an eighth of its
size if that still covers the target, then resized, and only then turned and converted.
"""

from __future__ import annotations

import io
import math
from functools import lru_cache
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

from PIL import Image as pillow
from PIL.Image import Image as Picture
from PIL.Image import Transpose

from mapfold.errors import UsageError
from mapfold.images.header import orientation_of
from mapfold.images.options import Colour, Fit, Mode, Size, size_pair

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

_Box = tuple[float, float, float, float]
_UPRIGHT = {
    2: Transpose.FLIP_LEFT_RIGHT,
    3: Transpose.ROTATE_180,
    4: Transpose.FLIP_TOP_BOTTOM,
    5: Transpose.TRANSPOSE,
    6: Transpose.ROTATE_270,
    7: Transpose.TRANSVERSE,
    8: Transpose.ROTATE_90,
}
_REDUCING_GAP = 3.0  # Shrinking by a whole factor first looks the same from here up.

# Otherwise each picture's memory goes back to the system and is faulted in again, which takes a tenth of the time.
_KEPT_BLOCKS = 4
pillow.core.set_blocks_max(pillow.core.get_blocks_max() or _KEPT_BLOCKS)  # type: ignore[attr-defined]


class _Geometry(NamedTuple):
    """In the stored orientation."""

    size: tuple[int, int]
    box: _Box  # The part of the picture to keep.


def decode(picture: Picture, size: Size | None, fit: Fit) -> Picture:
    """The result's mode is L, LA, RGB or RGBA, or F, from 0 to 1, for grey of more than 8 bits."""
    if fit not in get_args(Fit):
        raise UsageError(f"fit must be one of {', '.join(get_args(Fit))}, not {fit!r}")
    orientation, profile = orientation_of(picture), picture.info.get("icc_profile")
    geometry = None
    if size is not None:
        width, height = size_pair(size)
        geometry = _draft(
            picture, _geometry(picture.size, (height, width) if orientation > 4 else (width, height), fit)
        )
    picture.load()
    picture = _resizable(picture)
    if geometry:
        picture = picture.resize(geometry.size, pillow.Resampling.BICUBIC, geometry.box, _REDUCING_GAP)
    if orientation in _UPRIGHT:
        picture = picture.transpose(_UPRIGHT[orientation])
    picture = _in_srgb(picture, profile)
    picture.info = {}  # Its orientation and profile have been applied, and must not be saved with it.
    return picture


def in_mode(picture: Picture, mode: Mode | Literal["LA"], background: Colour) -> Picture:
    """For what `decode` gives. Alpha that the mode has no room for is composited over the background."""
    if picture.mode == "F":
        picture = picture.point(lambda value: value * 255 + 0.5).convert("L")
    if picture.mode.endswith("A") and not mode.endswith("A"):
        picture = pillow.alpha_composite(pillow.new("RGBA", picture.size, background), picture.convert("RGBA"))
    return picture if picture.mode == mode else picture.convert(mode)


def _geometry(stored: tuple[int, int], wanted: tuple[int, int], fit: Fit) -> _Geometry:
    (width, height), scales = stored, (wanted[0] / stored[0], wanted[1] / stored[1])
    if fit == "contain":
        scale = min(*scales, 1)
        wanted = max(1, round(width * scale)), max(1, round(height * scale))
    elif fit == "cover":
        left, top = (max(0, (side - target / max(scales)) / 2) for side, target in zip(stored, wanted, strict=True))
        return _Geometry(wanted, (left, top, width - left, height - top))
    return _Geometry(wanted, (0, 0, width, height))


def _draft(picture: Picture, geometry: _Geometry) -> _Geometry:
    (width, height), (left, top, right, bottom) = picture.size, geometry.box
    least = math.ceil(geometry.size[0] * width / (right - left)), math.ceil(geometry.size[1] * height / (bottom - top))
    if (drafted := picture.draft(None, least)) is None:
        return geometry
    scale = drafted[1][2] / width
    return geometry._replace(box=(left * scale, top * scale, right * scale, bottom * scale))


def _resizable(picture: Picture) -> Picture:
    """Pillow resizes a palette by its nearest pixel, and clips deep samples to 255 where it should scale them."""
    if picture.mode[0] in "IF":
        return _deep_grey(picture)
    is_grey = picture.mode in ("1", "L", "LA", "La")
    if picture.mode == "CMYK":
        return picture
    mode = ("L" if is_grey else "RGB") + "A" * picture.has_transparency_data
    return picture if picture.mode == mode else picture.convert(mode)


def _deep_grey(picture: Picture) -> Picture:
    import numpy as np

    samples = np.asarray(picture)
    white = 1 if picture.mode == "F" else 65535
    if not (samples.min() >= 0 and samples.max() <= white):
        raise ValueError(
            f"its samples run from {samples.min()} to {samples.max()}, where 0 to {white} is black to white"
        )
    grey = pillow.fromarray(samples.astype(np.float32) / np.float32(white))
    if (clear := picture.info.get("transparency")) is None:
        return grey
    alpha = pillow.fromarray(np.where(samples == clear, 0, 255).astype(np.uint8))
    return pillow.merge("LA", (in_mode(grey, "L", "white"), alpha))


def _in_srgb(picture: Picture, profile: bytes | None) -> Picture:
    is_colour = picture.mode in ("RGB", "RGBA", "CMYK")
    if is_colour and isinstance(profile, bytes) and (transform := _to_srgb(profile, picture.mode)):
        return transform.apply(picture)
    return picture.convert("RGB") if picture.mode == "CMYK" else picture


@lru_cache(8)
def _to_srgb(profile: bytes, mode: str) -> ImageCmsTransform | None:
    """None for sRGB itself, and for a profile that is damaged or for another mode, which browsers ignore too."""
    from PIL import ImageCms

    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if "srgb" in ImageCms.getProfileDescription(source).lower():
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, mode.replace("CMYK", "RGB"))
    except (OSError, ImageCms.PyCMSError):
        return None
