"""Four outputs from lineitem, parsed into numbers, dates and text."""

import tpch

import mapfold as mf

input_format = "text"


def pipeline(lines):
    items = lines.map(tpch.item)
    return {
        "quantity-by-flag": items.map(lambda item: (item[8], item[4])).fold(mf.Sum()),
        "price-by-year": items.map(lambda item: (item[10].year, item[5])).fold(mf.Mean()),
        "late-by-mode": items.filter(lambda item: item[12] > item[11]).map(lambda item: (item[14], 1)).fold(mf.Count()),
        "largest": items.filter(lambda item: item[5] > 90_000).map(lambda item: (item[0], item[3], item[5])),
    }
