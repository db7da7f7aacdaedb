"""The Python in docs/images.md runs."""

import re
from pathlib import Path

from pictures import saved, scene

from mapfold.images import Bundle

PAGE = (Path(__file__).parents[2] / "docs/images.md").read_text()


def test_the_examples_run(command, tmp_path):
    (tmp_path / "photos").mkdir()
    for width in (100, 320, 400):
        (tmp_path / f"photos/{width}.jpg").write_bytes(saved(scene(width, (width, 240)), "JPEG"))
    command("pack", "photos", "-o", "photos.hib")
    names = {}
    for example in re.findall(r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE):
        exec(example, names)
    assert [image.header.width for image in Bundle("small.tar")] == [128, 128]
    assert [image.header.mode for image in Bundle("corners.hib")] == ["L", "L"]
    assert [name for name, _ in names["brightness"]] == ["photos/320.jpg", "photos/400.jpg"]
