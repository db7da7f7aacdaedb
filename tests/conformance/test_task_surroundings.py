"""Promise 6, that each record counts once, and what else a task can reach."""

import os
import signal

import mapfold as mf


def add(key, values):
    mf.counter("keys").add()
    yield key, sum(values)


def test_each_record_counts_once_even_if_its_worker_dies(make_engine, backend, tmp_path):
    driver, marker = os.getpid(), tmp_path / "died"

    def mapper(number):
        mf.counter("seen").add()
        if number == 15 and os.getpid() != driver and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        yield number % 2, 1

    with make_engine(**backend, split_size=80, partitions=2) as engine:
        found = mf.from_items(range(20)).flat_map(mapper).reduce(add).collect()
    counters = engine.last_result.counters
    assert sorted(found) == [(0, 10), (1, 10)]
    assert [counters[name] for name in ("seen", "keys", "map.records_in", "output.records")] == [20, 2, 20, 2]
    assert marker.exists() == (backend["backend"] != "inline")


def test_tasks_see_config_side_files_broadcasts_and_their_input_path(make_engine, backend, tmp_path):
    (tmp_path / "side.txt").write_text("from a file")
    (tmp_path / "input.txt").write_text("key\n")
    table = mf.broadcast({"key": "from a broadcast"})

    def look(line):
        context = mf.context()
        side = context.load("side.txt", lambda path: path.read_text())
        return context.config["mode"], side, table.value[line], context.input_path

    with make_engine(**backend, config={"mode": "fast"}, files=[tmp_path / "side.txt"]):
        found = mf.read_text(tmp_path / "input.txt").map(look).collect()
    assert found == [("fast", "from a file", "from a broadcast", str(tmp_path / "input.txt"))]


def test_teardown_yields_what_each_task_gathered_on_its_own(make_engine, backend):
    seen = []

    def teardown():
        if mf.context().phase == "map":
            yield "sizes", len(seen)

    pairs = mf.from_items(range(30)).flat_map(lambda number: seen.append(number))
    sizes = pairs.reduce(lambda key, values: values).around_tasks(lambda: mf.counter("setups").add(), teardown)
    with make_engine(**backend, split_size=80, partitions=1) as engine:
        assert sizes.collect() == [10, 10, 10]
    assert engine.last_result.counters["setups"] == 4
    assert not seen


def test_printing_goes_to_the_log_and_never_into_the_data(make_engine, backend, capfd):
    log = []
    with make_engine(**backend, log=log.append):
        assert mf.from_items([1]).map(lambda number: print("looking at", number) or number).collect() == [1]
    printed = capfd.readouterr()
    # Inline, a debugger's prompt must reach the terminal, so the log is standard error itself.
    assert "looking at 1" in (printed.err if backend["backend"] == "inline" else log)
    assert "looking" not in printed.out


def test_progress_ends_complete_with_the_final_counters(make_engine, backend):
    updates = []
    with make_engine(**backend, split_size=80, partitions=2, progress=updates.append):
        mf.from_items(range(20)).map(lambda number: (number % 4, 1)).reduce(add).count()
    last = updates[-1]
    assert (last.phase, last.wave, last.waves, last.tasks_done, last.tasks, last.share) == ("reduce", 2, 2, 2, 2, 1)
    assert (last.counters["map.records_in"], last.counters["keys"]) == (20, 4)
    assert all(0 <= update.share <= 1 for update in updates)


def test_a_trial_run_reads_the_first_records_only(make_engine, backend):
    with make_engine(**backend, split_size=16, limit=5):
        assert mf.from_items(range(100)).sort(reverse=True).collect() == [4, 3, 2, 1, 0]
