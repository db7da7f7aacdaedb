"""docs/library.md is true, and the bundled jobs run from the command line."""

import re
from pathlib import Path

from mapfold.cli.job_file import bundled_jobs

PAGE = (Path(__file__).parents[2] / "docs/library.md").read_text()


def blocks(language):
    return re.findall(f"^```{language}\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)


def test_the_table_has_every_bundled_job():
    table = PAGE.partition("## Bundled jobs")[2].partition("###")[0]
    assert sorted(re.findall(r"^\| `([\w-]+)", table, re.MULTILINE)) == sorted(bundled_jobs())


def test_the_examples_assert_what_is_so(make_engine):
    assert blocks("python")
    with make_engine(backend="inline"):
        for example in blocks("python"):
            exec(example, {})


def test_the_commands_run(cli, tmp_path):
    (tmp_path / "edges.txt").write_text("a b\nb a\n")
    (tmp_path / "labelled.csv").write_text('label,text\nspam,"Buy, buy"\nham,see you\n')
    (tmp_path / "inbox.txt").write_text("buy now\n")
    for command in blocks("sh")[0].splitlines():
        done = cli(*command.split()[1:], "--workers", 1)
        assert done.returncode == 0, done.stderr
    name, label, probability = done.stdout.split("\t")
    assert (name, label, round(float(probability), 9)) == ("buy now", "spam", 0.75)
    assert (tmp_path / "ranks/part-00000").read_text() == "a\t0.5\nb\t0.5\n"
