"""Joins lineitem to orders. With --hot, the half of the items that have an even part belong to order 1."""

import tpch

import mapfold as mf

input_format = "text"


def pipeline(lines, *, orders: str, strategy: str | None = None, hot: bool | None = None):
    def item_by_order(line):
        fields = line.split("|", 7)
        return 1 if fields[1][-1] in "02468" and hot else int(fields[0]), (float(fields[5]), float(fields[6]))

    items = lines.map(tpch.item_by_order if hot is None else item_by_order)
    return items.join(mf.read_text(orders).map(tpch.order_by_key), strategy=strategy).map(tpch.sale)
