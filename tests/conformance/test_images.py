"""Images are split, culled, shuffled and bundled alike on every backend."""

import numpy as np
import pytest

import mapfold as mf
from mapfold.images import Bundle, Image


def test_images_are_culled_shuffled_and_bundled(make_engine, backend, tmp_path):
    images = [Image.from_pixels(np.full((8, 8 + n, 3), n, np.uint8), f"{n}.png") for n in range(9)]
    with make_engine(**backend, split_size=500):
        mf.from_items([images]).flat_map(iter).write_images(tmp_path / "all.hib")
        wide = mf.read_images(tmp_path / "all.hib", cull=lambda header: header.width < 11)
        ordered = wide.sort(key=lambda image: image.header.width, reverse=True)
        result = ordered.map(lambda image: image.thumbnail(4, format="png")).write_images(tmp_path / "small.tar")
    found = [(image.name, image.header.width, image.pixels().max()) for image in Bundle(tmp_path / "small.tar")]
    assert found == [(f"{n}.png", 4, n) for n in range(8, 2, -1)]
    assert result.counters["images culled"] == 3


@pytest.mark.integration
def test_a_hib_is_replaced_and_split_on_s3(make_engine, s3):
    images = [Image.from_pixels(np.full((8, 8), n, np.uint8), f"{n}.png") for n in range(4)]
    with make_engine(split_size=200):
        mf.from_items(images[:1]).write_images(f"{s3}/all.hib")
        mf.from_items(images).write_images(f"{s3}/all.hib", overwrite=True)
        assert mf.read_images(f"{s3}/*.hib").collect() == images
    assert Bundle(f"{s3}/all.hib")[2] == images[2]
