"""The examples on the pages about the engine run, and give what the pages say."""

from manual_pages import run_page


def test_joins(tmp_path):
    run_page("docs/joins.md", tmp_path)
