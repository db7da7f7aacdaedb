"""The suites for images, on JPEGs cut from the photographs in Debian's mate-backgrounds."""

import hashlib
import io
import random
import shutil
import subprocess
import sys
from pathlib import Path

from measure import JOBS, MAPFOLD, compare, show

import mapfold as mf

PHOTOGRAPHS = Path("/usr/share/backgrounds/mate/nature")
COUNT, SIZE, QUALITY = 3000, (1600, 1200), 85
MOST_DIFFERENCE = 2  # Grey levels, on average, between a thumbnail from a full decode and one from a reduced one.


def thumbnails(options):
    folder, bundle, output = _photographs(options.work), _bundle(options.work), options.output
    contenders = {
        "mapfold, from the folder": _thumbnails(folder, output),
        "mapfold, from a HIB": _thumbnails(bundle, output),
        "pool with draft": [sys.executable, JOBS / "thumbnails.py", "draft", folder, output],
        "pool with a full decode": [sys.executable, JOBS / "thumbnails.py", "full", folder, output],
    }
    reference = []

    def digest(output, name):
        """The full decode gives other bytes, so it is held to the same pictures."""
        made = _pooled(output) if name.startswith("pool") else [image.data for image in _made(output)]
        reference[:] = reference or made
        if "full" in name and max(map(_difference, made[::10], reference[::10])) <= MOST_DIFFERENCE:
            made = reference[: len(made)]
        return hashlib.sha1(b"".join(made)).hexdigest()

    figures = compare(contenders, output, options.rounds, digest)
    show(f"Thumbnails of {COUNT:,} JPEGs", figures, "mapfold, from the folder")


def culling(options):
    bundle, output = _bundle(options.work), options.output
    contenders = {"all": _thumbnails(bundle, output), "90% culled": _thumbnails(bundle, output, "--where", "tenth=0")}

    def digest(output, name):
        kept = [image.data for image in _made(output) if name != "all" or image.metadata["tenth"] == "0"]
        return len(kept), hashlib.sha1(b"".join(kept)).hexdigest()

    show(f"Thumbnails of a HIB of {COUNT:,} JPEGs", compare(contenders, output, options.rounds, digest), "all")


def memory(options):
    bundle, large, output = _bundle(options.work), options.work / "photographs-tenfold.hib", options.output
    if not large.exists():
        subprocess.run([MAPFOLD, "images", "pack", *[bundle] * 10, "-o", large, "--no-verify", "-q"], check=True)
    times = {f"{COUNT:,} images": 1, f"{10 * COUNT:,} images": 10}
    contenders = {name: _thumbnails(bundle if count == 1 else large, output) for name, count in times.items()}

    def digest(output, name):
        made = [hashlib.sha1(image.data).digest() for image in _made(output)]
        return hashlib.sha1(b"".join(made * (10 // times[name]))).hexdigest()

    show("Thumbnails of a HIB", compare(contenders, output, 1, digest), f"{COUNT:,} images")


def _thumbnails(path, output, *options):
    return [MAPFOLD, "images", "thumbnails", path, "-o", output / "small.hib", "--workers", 2, "--quiet", *options]


def _made(output):
    from mapfold.images import Bundle

    return Bundle(output / "small.hib")


def _pooled(output):
    with (output / "thumbnails").open("rb") as file:
        return [file.read(int.from_bytes(length)) for length in iter(lambda: file.read(4), b"")]


def _difference(one, other):
    from PIL import Image, ImageChops, ImageStat

    return max(ImageStat.Stat(ImageChops.difference(*(Image.open(io.BytesIO(data)) for data in (one, other)))).mean)


def _photographs(work):
    """Seeded crops, at the photographs' own resolution."""
    from PIL import Image

    folder, unfinished = work / "photographs", work / "unfinished-photographs"
    if not folder.exists():
        originals = [Image.open(path) for path in sorted(PHOTOGRAPHS.glob("*.jpg"))]
        originals = [image.convert("RGB") for image in originals if image.width > SIZE[0] and image.height >= SIZE[1]]
        if not originals:
            raise SystemExit(f"the image suites need {PHOTOGRAPHS}; install Debian's mate-backgrounds")
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        chance = random.Random(0)
        for number in range(COUNT):
            image = chance.choice(originals)
            left, top = chance.randint(0, image.width - SIZE[0]), chance.randint(0, image.height - SIZE[1])
            crop = image.crop((left, top, left + SIZE[0], top + SIZE[1]))
            crop.save(unfinished / f"{number:05}.jpg", quality=QUALITY)
        unfinished.rename(folder)
    return folder


def _bundle(work):
    def labelled(image):
        image.metadata["tenth"] = image.name[-5]
        return image

    path = work / "photographs.hib"
    if not path.exists():
        with mf.Engine():
            mf.read_images(_photographs(work)).map(labelled).write_images(path)
    return path
