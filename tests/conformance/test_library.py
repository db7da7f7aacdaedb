"""The library's aggregators and the bundled loops, against statistics, NumPy, NetworkX and scikit-learn."""

import random
import statistics

import networkx as nx
import numpy as np
import pytest

import mapfold as mf
from mapfold.jobs.components import components
from mapfold.jobs.kmeans import kmeans, nearest
from mapfold.jobs.pagerank import pagerank
from mapfold.jobs.transitive_closure import transitive_closure

# A cycle with a repeated edge, a dead end, a node that nothing links to, a loop, and a part of its own.
EDGES = [(1, 2), (2, 3), (3, 1), (1, 2), (3, 4), (5, 3), (5, 1), (6, 6), (8, 7), (9, 8), (9, 7)]


@pytest.fixture
def engine(make_engine, backend):
    with make_engine(**backend, workers=None if backend["backend"] != "local" else 2, partitions=2, split_size=64):
        yield


def test_summaries_do_not_depend_on_splits_or_memory(make_engine, backend):
    draw = random.Random(0)
    values = [round(draw.lognormvariate(0, 2), 3) for _ in range(3000)]
    lines = [f"key\t{value}" for value in values]
    summary = mf.Several(
        mf.StandardDeviation(),
        mf.Top(2),
        mf.CountDistinct(),
        mf.Median(),
        mf.ApproxCountDistinct(),
        mf.ApproxQuantiles(0.9),
    )
    with make_engine(**backend, memory="32KB", split_size="16KB"):
        ((_, found),) = mf.from_items(lines).map(mf.fields(0, 1, convert=(None, float))).fold(summary).collect()
    assert found == summary.finish(summary.add_all(summary.create(), values))
    assert found[:4] == (statistics.stdev(values), sorted(values)[:-3:-1], len(set(values)), statistics.median(values))
    assert found[4] == pytest.approx(len(set(values)), rel=0.03)
    assert found[5][0] == pytest.approx(np.quantile(values, 0.9), rel=0.01)


def test_pagerank(engine):
    ranks = pagerank(mf.from_items(EDGES), damping=0.2, tolerance=0.01).collect()
    assert len(ranks) == 9
    assert dict(ranks) == pytest.approx(nx.pagerank(nx.DiGraph(EDGES), 0.2, tol=0.01 / 9), abs=1e-14)


def test_components(engine):
    expected = [(node, min(part)) for part in nx.connected_components(nx.Graph(EDGES)) for node in part]
    assert sorted(components(mf.from_items(EDGES))) == sorted(expected)


def test_transitive_closure(engine):
    assert sorted(transitive_closure(mf.from_items(EDGES))) == sorted(nx.transitive_closure(nx.DiGraph(EDGES)).edges)


def test_kmeans(make_engine, backend):
    from sklearn.cluster import KMeans

    points = np.random.default_rng(0).normal(size=(90, 2)) + np.tile([[0, 0], [5, 0], [0, 5]], (30, 1))
    expected = KMeans(3, init=points[:3] / 4, n_init=1, tol=0).fit(points)
    assert expected.n_iter_ > 1
    with make_engine(**backend, split_size="1KB"):
        batches = mf.from_items(np.split(points, 6))
        centres = kmeans(batches, points[:3] / 4).cache()
        np.testing.assert_allclose([centre for _, centre in centres], expected.cluster_centers_, atol=1e-12)
        assert [cluster for cluster, _ in nearest(batches, centres)] == expected.labels_.tolist()
