"""Promise 4: memory is a budget in bytes, whatever the input's skew."""

import tracemalloc

import mapfold as mf


def test_one_key_larger_than_the_budget_spills_and_streams(make_engine, backend):
    def measure(key, values):
        tracemalloc.start()
        try:
            in_order = all(value == f"{place:0200}" for place, value in enumerate(values))
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        yield in_order, peak

    pairs = mf.from_items(range(30_000)).map(lambda number: ("hot", f"{number:0200}"))
    with make_engine(**backend, memory="256KB", split_size="128KB", partitions=1) as engine:
        ((in_order, peak),) = pairs.reduce(measure).collect()
    counters = engine.last_result.counters
    assert in_order
    assert counters["reduce.records_in"] == 30_000
    assert counters["shuffle.spills"] >= counters["shuffle.bytes"] / (256 * 1024) > 20
    assert peak < 256 * 1024
