from itertools import count

import pytest
from privacy_checker import QUASI, load, save

from mapfold.anonymize import anonymize


@pytest.fixture
def inline(make_engine):
    with make_engine(backend="inline") as engine:
        yield engine


@pytest.fixture
def release(inline, tmp_path):
    """Anonymizes rows, and gives the released ones with the result."""
    numbers = count()

    def run(rows, **options):
        output = tmp_path / f"release-{next(numbers)}"
        result = anonymize(save(tmp_path / "people.csv", rows), output, **{"quasi": QUASI, "k": 5} | options)
        return load(output), result

    return run
