"""Bundles that HIPI itself wrote."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import mapfold as mf
from mapfold.images import Bundle

SAMPLES = Path(__file__).parents[3] / "shared/data/hib"
pytestmark = pytest.mark.skipif(not SAMPLES.exists(), reason="needs ../shared/data/hib")
EXPECTED = json.loads((SAMPLES / "expected.json").read_text()) if SAMPLES.exists() else {}


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def test_every_sample_has_a_test():
    assert {str(path.relative_to(SAMPLES)) for path in SAMPLES.rglob("*.hib")} == {*EXPECTED, "generated/legacy.hib"}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_bundle_has_its_expected_contents(name, make_engine):
    with make_engine(backend="inline", split_size="30kB"):
        images = mf.read_images(SAMPLES / name).collect()
    assert len(images) == len(Bundle(SAMPLES / name)) == len(EXPECTED[name])
    for number, (image, expected) in enumerate(zip(images, EXPECTED[name], strict=True)):
        header = image.header
        assert header.format == {1: "jpeg", 2: "png"}[expected["format"]]
        assert (header.width, header.height) == (expected["width"], expected["height"])
        assert list(header.metadata.items()) == list(expected["metadata"].items())
        assert (header.file_size, sha256(image.data)) == (expected["image_length"], expected["image_sha256"])
        assert Bundle(SAMPLES / name)[number] == image
        exif = expected.get("exif_sample", {})
        assert header.exif.get("Model", "") == exif.get("Model", "").rstrip()
        assert header.exif.get("DateTimeOriginal") == exif.get("Date/Time Original")
        if expected.get("max_diff_from_pillow") == 0:  # HIPI brightens grey images, which is a defect.
            # It also drops alpha, and ignores the orientation.
            pixels = np.rot90(image.pixels(mode="RGBA")[..., :3], {1: 0, 6: 1}[header.orientation])
            assert sha256(pixels.tobytes()) == expected["rgb_sha256"]


@pytest.mark.parametrize("name", EXPECTED)
def test_rewriting_a_bundle_gives_the_same_bytes(name, tmp_path):
    mf.read_images(SAMPLES / name).write_images(tmp_path / "copy.hib")
    for suffix in ("", ".dat"):
        assert (tmp_path / f"copy.hib{suffix}").read_bytes() == (SAMPLES / f"{name}{suffix}").read_bytes()


def test_the_older_layout_is_read():
    images = mf.read_images(SAMPLES / "generated/legacy.hib").collect()
    files = [(SAMPLES / "images/edge" / name).read_bytes() for name in ("G_Orient6.JPG", "a_rgb.png")]
    assert [image.data for image in images] == files
    assert [(image.header.format, image.header.width) for image in images] == [("jpeg", 16), ("png", 16)]
    assert Bundle(SAMPLES / "generated/legacy.hib")[1] == images[1]


@pytest.mark.parametrize("name", ["photos", "edge"])
def test_packing_a_folder_gives_the_bytes_that_hipi_does(name, command, tmp_path):
    shutil.copytree(SAMPLES / "images" / name, tmp_path / name, ignore=shutil.ignore_patterns("*.gif"))
    assert command("pack", name, "-o", f"{name}.hib")[0] == 0
    for file in (f"{name}.hib", f"{name}.hib.dat"):
        assert (tmp_path / file).read_bytes() == (SAMPLES / "generated" / file).read_bytes()
