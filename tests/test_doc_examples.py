"""The Python examples of these pages run, in order, as one script for each page."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.parametrize("page", ["joins.md", "iteration.md", "streaming.md"])
def test_the_examples_run(page, tmp_path):
    examples = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs" / "today.txt").write_text("a line\n")
    (tmp_path / "page.py").write_text("\n".join(examples))
    ran = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert examples and ran.returncode == 0, ran.stderr
