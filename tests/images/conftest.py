import pytest

from mapfold.cli.main import main


@pytest.fixture(autouse=True)
def inline(make_engine):
    with make_engine(backend="inline") as engine:
        yield engine


@pytest.fixture
def command(tmp_path, scratch, monkeypatch, capsys):
    """Runs `mapfold images` in this process, and gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda number, handler: None)

    def run(*arguments):
        status = main(["images", *map(str, arguments), "--backend", "inline", "--scratch", str(scratch)])
        return status, *capsys.readouterr()

    return run
