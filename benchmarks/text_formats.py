"""The suites for CSV and JSON Lines, against one process that loops over the standard library's reader."""

import csv
import json
import random
import sys

from measure import JOBS, compare, digest_in_any_order, mapfold, show

ORDERS = 3_000_000
FIELDS = ("id", "user", "time", "country", "item", "amount", "note")
COUNTRIES = ("Brazil", "Canada", "Germany", "India", "Japan", "Kenya", "México", "Norway")
NOTES = (*[""] * 12, *["gift"] * 6, "Leave at the door, please", 'Ring "Miller", second floor')


def read_csv(options):
    _measure(options, "orders.csv", _write_csv, "csv.DictReader")


def read_jsonl(options):
    _measure(options, "orders.jsonl", _write_jsonl, "json.loads")


def _measure(options, name, write, reader):
    path, output = options.work / name, options.output
    if not path.exists():
        unfinished = path.with_name(f"{name}.unfinished")
        with unfinished.open("w", newline="", encoding="utf-8") as file:
            write(file, _orders())
        unfinished.rename(path)
    contenders = {
        "mapfold": mapfold("orders", path, output, "--workers", 2),
        reader: [sys.executable, JOBS / "orders.py", path, output],
    }
    figures = compare(contenders, output, options.rounds, digest_in_any_order)
    show(f"{ORDERS:,} orders, {path.stat().st_size / 1e6:.0f} MB of {path.suffix[1:]}", figures, "mapfold")


def _orders():
    """One row in ten needs quotes, and one in a thousand has a line break within them."""
    chance = random.Random(5)
    for number in range(ORDERS):
        note = "Call first.\nThe bell is broken." if number % 1000 == 500 else chance.choice(NOTES)
        user, item = f"user{chance.randrange(600_000)}", f"/item/{chance.randrange(50_000)}"
        yield number, user, 1_700_000_000 + number, chance.choice(COUNTRIES), item, chance.randrange(10_000), note


def _write_csv(file, orders):
    writer = csv.writer(file)
    writer.writerow(FIELDS)
    writer.writerows(orders)


def _write_jsonl(file, orders):
    encode = json.JSONEncoder(ensure_ascii=False).encode
    file.writelines(encode(dict(zip(FIELDS, order, strict=True))) + "\n" for order in orders)
