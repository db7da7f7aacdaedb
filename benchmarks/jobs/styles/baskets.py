"""Basket statistics for each country and week, by the job's own aggregator. Input: orders.parquet."""

import mapfold as mf


class BasketStats(mf.Aggregator):
    def create(self):
        return {"count": 0, "cents": 0, "largest": 0, "sizes": [0] * 10}

    def add(self, acc, value):
        quantity, cents = value
        acc["count"] += 1
        acc["cents"] += cents
        acc["largest"] = max(acc["largest"], cents)
        acc["sizes"][min(quantity, 9)] += 1
        return acc

    def merge(self, a, b):
        return {
            "count": a["count"] + b["count"],
            "cents": a["cents"] + b["cents"],
            "largest": max(a["largest"], b["largest"]),
            "sizes": [x + y for x, y in zip(a["sizes"], b["sizes"])],
        }

    def finish(self, acc):
        mode = acc["sizes"].index(max(acc["sizes"]))
        return {"mean": round(acc["cents"] / acc["count"] / 100, 2), "largest": acc["largest"] / 100, "mode": mode}


def to_pair(row):
    cents = int(row["price"] * 100 + 0.5) * row["quantity"]
    return (row["country"], row["day"].isocalendar().week), (row["quantity"], cents)


def pipeline(orders):
    return orders.filter(lambda row: row["status"] != "refunded").map(to_pair).fold(BasketStats())
