"""The examples on the pages about anonymization and images run, and give what the pages say."""

from manual_pages import run_page
from pictures import saved, scene
from privacy_checker import faults, load, people, save

from mapfold.images import Bundle


def test_anonymization(tmp_path):
    save(tmp_path / "patients.csv", people(300, 4))
    save(tmp_path / "june.csv", people(40, 5, first=300))
    (tmp_path / "secret.key").write_text("0123456789abcdef" * 4)
    run_page("docs/anonymization.md", tmp_path, leave_out=["openssl"])
    for name, count in {"release": 300, "may": 300, "june": 40}.items():
        rows = load(tmp_path / name)
        assert len(rows) == count
        assert not faults(rows, [], quasi=["age", "zip", "job"], sensitive=["illness"], k=10, l=2)
    assert [len(load(tmp_path / name)) for name in ("linked", "from-python")] == [300, 300]


def test_images(tmp_path):
    (tmp_path / "photos").mkdir()
    for width in (100, 320, 400):
        (tmp_path / f"photos/{width}.jpg").write_bytes(saved(scene(width, (width, 240)), "JPEG"))
    then = "assert [name for name, _ in brightness] == ['photos/320.jpg', 'photos/400.jpg']"
    run_page("docs/images.md", tmp_path, leave_out=["pip install", "images download"], then=then)
    assert [image.header.width for image in Bundle(tmp_path / "small.tar")] == [128, 128]
    assert [image.header.mode for image in Bundle(tmp_path / "corners.hib")] == ["L", "L"]
    assert sorted(path.name for path in (tmp_path / "small").glob("*.jpg")) == ["100.jpg", "320.jpg", "400.jpg"]
