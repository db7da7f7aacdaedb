"""Nested events as flat JSON rows, parsed by the job itself. Input: events.jsonl."""

import json

input_format = "text"
output_format = "jsonl"


def flatten(obj, prefix=""):
    flat = {}
    for k, v in obj.items():
        if isinstance(v, dict):
            flat.update(flatten(v, prefix + k + "_"))
        elif not isinstance(v, list):
            flat[prefix + k] = v
    return flat


def mapper(line):
    event = json.loads(line)
    if event.get("type") == "ping":
        return []
    row = flatten(event)
    items = event.get("items") or []
    row["skus"] = [i["sku"] for i in items]
    row["total"] = sum(i["cents"] for i in items) / 100
    row["mobile"] = row.get("device_os") in ("ios", "android")
    return [row]
