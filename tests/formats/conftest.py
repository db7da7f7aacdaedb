import pytest


@pytest.fixture
def inline(make_engine):
    with make_engine(backend="inline") as engine:
        yield engine
