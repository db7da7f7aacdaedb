"""A planted anomaly tops the report, and the page shows it."""

import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pyarrow as pa
import pytest

import mapfold as mf

MARKUP = "</td><img src=x onerror='alert(1)'><script>&amp;\""
MEASURES = "count,sum(amount),mean(amount),median(amount),sum(profit),distinct(customer)"


def sales(planted, factor=1.0, more_rows=0):
    """Regions, products and months differ greatly, but independently. Only the planted cell is out of line."""
    random, rows = np.random.default_rng(0), 30_000
    sizes = {"region": 5, "product": 8, "month": 6}
    columns = {
        name: random.choice(size, rows, p=np.arange(2, size + 2) / sum(range(2, size + 2)))
        for name, size in sizes.items()
    }
    for name, value in planted.items():
        columns[name][:more_rows] = value
    amount = random.normal(100 + 5 * columns["region"] + 3 * columns["product"], 10)
    amount[np.all([columns[name] == value for name, value in planted.items()], axis=0)] *= factor
    return pa.table(columns | {"amount": amount, "profit": amount - 125, "customer": random.integers(0, 10**6, rows)})


@pytest.fixture
def cube_of(inline, tmp_path):
    def build(table, dims="region,product,month", measures=MEASURES, **options):
        with inline():
            mf.Cube(table, dims, measures, **options).write(tmp_path / "cube", overwrite=True)
        return mf.read_cube(tmp_path / "cube")

    return build


@pytest.mark.parametrize("planted", [{"region": 1, "product": 6}, {"region": 3, "product": 2, "month": 4}])
@pytest.mark.parametrize(
    ("change", "measures"),
    [
        ({"more_rows": 400}, ["count", "sum_amount"]),
        ({"factor": 3}, ["sum_amount", "mean_amount", "median_amount", "sum_profit"]),
        ({"factor": 100}, ["sum_amount", "mean_amount", "median_amount"]),
        ({"factor": 0.1}, ["sum_amount", "mean_amount", "median_amount"]),
    ],
)
def test_a_planted_anomaly_comes_first(cube_of, planted, change, measures):
    cube = cube_of(sales(planted, **change))
    for measure in measures:
        first = cube.surprises(measure)[0]
        assert first.cell == planted, measure
        assert first.score * (-1 if change.get("factor", 2) < 1 else 1) > 4, measure


def test_a_planted_distinct_count_comes_first(cube_of):
    planted = {"region": 1, "product": 6}
    assert cube_of(sales(planted, more_rows=400)).surprises("distinct_customer")[0].cell == planted


def test_large_groups_are_no_surprise(cube_of):
    cube = cube_of(sales({"region": 0}))
    assert all(abs(cube.surprises(measure)[0].score) < 4 for measure in ("count", "sum_amount", "mean_amount"))


def test_a_cell_that_makes_up_its_parent_is_no_surprise(cube_of):
    table = sales({"region": 1, "product": 6}, 2)
    is_planted = (table["region"].to_numpy() == 1) & (table["product"].to_numpy() == 6)
    table = table.set_column(2, "month", pa.array(np.where(is_planted, 0, table["month"])))
    cells = [each.cell for each in cube_of(table).surprises("mean_amount")]
    assert cells[0] == {"region": 1, "product": 6} and cells[0] | {"month": 0} not in cells


def test_the_prediction_leaves_the_cell_out(cube_of):
    table = pa.table({"a": [0, 0, 0, 1, 1, 1, 2, 2, 2], "b": [0, 1, 2] * 3, "x": [1, 2, 3, 10, 20, 30, 100, 200, 9000]})
    first = cube_of(table, "a,b", "sum(x)").surprises()[0]
    assert (first.cell, first.value, first.expected) == ({"a": 2, "b": 2}, 9000, pytest.approx(300))


@pytest.mark.parametrize(
    ("dims", "options"),
    [
        ("region>product,month", {}),
        ("region,product,month", {"rollup": True}),
        ("region,product,month", {"group_by": ["region,month"]}),
        ("region,product,month", {"method": "fragments"}),
        ("region,product,month", {"min_count": 10**6}),
        ("region", {}),
    ],
)
def test_every_kind_of_cube_has_a_page(cube_of, tmp_path, dims, options):
    table = sales({"region": 0}).slice(0, 500)
    cube_of(table, dims, "count", **options).report(tmp_path / "page.html")
    pivot = (tmp_path / "page.html").read_text().partition('id="pivot"')[2]
    assert ("<td>500</td>" in pivot or '"total">500<' in pivot) == (
        "group_by" not in options and "min_count" not in options
    )


@pytest.fixture
def page(cube_of, tmp_path):
    table = sales({"region": 1, "product": 6}, 3)
    table = table.set_column(0, MARKUP, pa.array([None, MARKUP, "east", "north", ""]).take(table["region"]))
    cube = cube_of(table, [f'"{MARKUP.replace(chr(34), 2 * chr(34))}"', "product", "month"])
    cube.report(tmp_path / "page.html")
    with pytest.raises(mf.OutputError, match="already exists"):
        cube.report(tmp_path / "page.html")
    return (tmp_path / "page.html").read_text(), sum(table["amount"].to_pylist())


def test_the_page_has_the_anomaly_and_the_total_and_keeps_text_as_text(page):
    text, total = page
    assert "<img" not in text and "<script" not in text
    first = re.search(r'id="surprises".*?<tbody><tr><td>(.*?)</td>', text)[1]
    assert html.unescape(re.sub("<.*?>", "", first)) == f"{MARKUP} {MARKUP} product 6"
    assert f'<td class="total">{total:,.0f}</td></tr></tbody>' in text


# The page runs no script, so a page around it does the measuring.
PROBE = """<!doctype html><meta charset="utf-8"><body><script>
function measure(frame) {
  const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  const colour = cell => frame.contentWindow.getComputedStyle(cell).backgroundColor;
  const hottest = all(".heat td.hot4")[0];
  document.body.textContent = JSON.stringify({
    first: all("#surprises tbody td")[0].innerText,
    foreign: all("img, script, link, iframe").length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    hottest: [hottest.parentNode.cells[0].innerText, hottest.cellIndex, colour(hottest).match(/\\d+/g).map(Number)],
    colours: new Set(all(".scale span").map(colour)).size,
  });
}
</script><iframe width="%d" height="800" onload="measure(this)" srcdoc="%s"></iframe>"""


@pytest.mark.integration
@pytest.mark.parametrize("width", [380, 1100])
def test_a_browser_shows_the_anomaly(page, tmp_path, width):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("chromium is not on PATH")
    (tmp_path / "probe.html").write_text(PROBE % (width, html.escape(page[0])), encoding="utf-8")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-sync", "--disable-component-update", *["--no-sandbox"] * (os.geteuid() == 0)]
    flags += [f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", (tmp_path / "probe.html").as_uri()]
    done = subprocess.run([chromium, *flags], capture_output=True, encoding="utf-8", timeout=120, check=True)
    seen = json.loads(html.unescape(re.search("<body>(.*)</body>", done.stdout, re.DOTALL)[1]))
    assert MARKUP in seen["first"]
    assert (seen["foreign"], seen["overflow"], seen["colours"]) == (0, 0, 9)
    row, column, (red, green, blue) = seen["hottest"]
    assert (row, column) == (MARKUP, 7) and red > 2 * max(green, blue)
