"""Loss of detail on the Adult table, computed here from the released text and the hierarchy files."""

import csv
import re
from collections import Counter, defaultdict
from pathlib import Path

import pytest
from privacy_checker import classes, load

from mapfold.anonymize import anonymize

ADULT = Path(__file__).parents[3] / "shared/data/adult"
QUASI = ["sex", "age", "race", "marital-status", "education", "native-country", "workclass", "occupation"]
FILES = {name: ADULT / f"adult_hierarchy_{name}.csv" for name in QUASI}
ROWS = 30_162
pytestmark = pytest.mark.skipif(not ADULT.exists(), reason="needs ../shared/data/adult")


def penalty(rows):
    total = (ROWS - len(rows)) * len(QUASI)
    for name, path in FILES.items():
        under = defaultdict(set)
        for line in csv.reader(path.read_text().splitlines(), delimiter=";"):
            for label in line:
                under[label].add(line[0])
        for label, count in Counter(row[name] for row in rows).items():
            ends = re.fullmatch(r"\[(\d+), (\d+)\]", label)
            covered = int(ends[2]) - int(ends[1]) + 1 if ends else len(under.get(label) or label.split(", "))
            total += count * (covered - 1) / (len(under["*"]) - 1)
    return total / ROWS / len(QUASI)


@pytest.fixture
def adult(inline, tmp_path):
    def run(k, **options):
        result = anonymize(
            ADULT / "adult.csv", tmp_path / "out", quasi=QUASI, sensitive="salary-class", k=k, l=1, **options
        )
        rows = load(tmp_path / "out", ";")
        assert min(map(len, classes(rows, QUASI).values())) >= k
        return rows, result

    return run


@pytest.mark.parametrize(("k", "most"), [(5, 0.066), (10, 0.107), (50, 0.265)])
def test_mondrian(adult, k, most):
    rows, result = adult(k, hierarchy=FILES)
    assert result.loss == pytest.approx(penalty(rows)) and result.loss <= most * 1.001


@pytest.mark.parametrize(("k", "most"), [(5, 0.262), (10, 0.335), (50, 0.490)])
def test_hybrid(adult, k, most):
    rows, result = adult(k, hierarchy=FILES, method="hybrid", suppress=0.05)
    assert result.loss == pytest.approx(penalty(rows)) and result.loss <= most and result.suppressed <= 1508


def test_ranges_and_sets(adult):
    rows, result = adult(10)
    assert max(penalty(rows), result.loss) <= 0.055


@pytest.mark.parametrize(("method", "count", "discernibility"), [("tds", 118, 14_160_206), ("bug", 14, 159_766_874)])
def test_the_papers_scores_give_the_papers_cuts(adult, method, count, discernibility):
    rows, _ = adult(10, hierarchy=FILES, method=method, score="information")
    sizes = list(map(len, classes(rows, QUASI).values()))
    assert (len(sizes), sum(size**2 for size in sizes)) == (count, discernibility)
