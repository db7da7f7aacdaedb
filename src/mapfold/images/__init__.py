"""Image collections: bundles, lazily decoded images, and the jobs that go with them. Start with `read_images`."""

from typing import TYPE_CHECKING

from mapfold.extras import lazy_exports

if TYPE_CHECKING:
    from mapfold.images.batching import PixelBatch, batches
    from mapfold.images.bundle import Bundle
    from mapfold.images.downloading import download
    from mapfold.images.extracting import extract
    from mapfold.images.hashing import perceptual_hash
    from mapfold.images.header import Header
    from mapfold.images.hib import HibOutput
    from mapfold.images.image import Image
    from mapfold.images.shard import WebDatasetOutput
    from mapfold.images.sheet import contact_sheet

__all__ = [
    "Bundle",
    "Header",
    "HibOutput",
    "Image",
    "PixelBatch",
    "WebDatasetOutput",
    "batches",
    "contact_sheet",
    "download",
    "extract",
    "perceptual_hash",
]

# A job that only moves or shrinks images never imports NumPy, which `batching` and `hashing` do.
_MODULES = ("header", "image", "hib", "shard", "bundle", "extracting", "downloading", "sheet", "batching", "hashing")

if not TYPE_CHECKING:
    __getattr__, __dir__ = lazy_exports(globals(), dict.fromkeys(_MODULES, "images"))
