"""Totals by country. As a script, it is the loop to compare with: python orders.py INPUT OUTPUT_DIR."""


def mapper(order):
    yield order["country"], int(order["amount"])


def reducer(country, amounts):
    yield country, sum(amounts)


combiner = reducer


def loop(path, output):
    import csv
    import json
    from collections import defaultdict
    from pathlib import Path

    totals = defaultdict(int)
    with open(path, newline="", encoding="utf-8") as file:
        for order in csv.DictReader(file) if path.endswith(".csv") else map(json.loads, file):
            for country, amount in mapper(order):
                totals[country] += amount
    Path(output).mkdir()
    Path(output, "part-0").write_text("".join(f"{country}\t{total}\n" for country, total in totals.items()))


if __name__ == "__main__":
    import sys

    loop(*sys.argv[1:])
