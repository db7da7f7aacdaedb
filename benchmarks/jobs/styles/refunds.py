"""Refund rates by surname and weekday, from csv.reader in a loop over each partition. Input: orders.csv."""

import csv
import datetime
from collections import defaultdict

input_format = "text"
output_format = "csv"

DAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]


def count_partition(lines):
    stats = defaultdict(lambda: [0, 0])
    for row in csv.reader(lines):
        if row[0] == "id":
            continue
        name = row[3]
        surname = name.split(",")[0] if "," in name else name.split()[-1]
        year, month, day = map(int, row[1].split("-"))
        key = (surname.upper(), DAYS[datetime.date(year, month, day).weekday()])
        stats[key][0] += 1
        if row[-1] == "refunded":
            stats[key][1] += 1
    return stats.items()


def merge(key, parts):
    orders, refunds = 0, 0
    for p in parts:
        orders = orders + p[0]
        refunds = refunds + p[1]
    yield {"surname": key[0], "weekday": key[1], "orders": orders, "rate": round(100.0 * refunds / orders, 2)}


def pipeline(lines):
    return lines.map_partitions(count_partition).reduce(merge)
