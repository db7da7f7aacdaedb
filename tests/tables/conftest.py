import pytest


@pytest.fixture
def inline(make_engine):
    """Splits so small that any input has several."""
    with make_engine(backend="inline", split_size="2kB") as entered:
        yield entered
