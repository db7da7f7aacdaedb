import pytest


@pytest.fixture
def inline(make_engine):
    """Makes an inline engine. With `partitions`, even a small cube has batch areas and split groups."""
    return lambda **options: make_engine(backend="inline", **options)
