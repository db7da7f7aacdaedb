"""The suite that shuffles each type of value, against a tuple of three fields."""

import runpy
import sys

from measure import JOBS, compare, digest_in_any_order, show

VALUES = 10_000_000


def shuffle(options):
    job, output = JOBS / "shuffled_values.py", options.output
    contenders = {name: [sys.executable, job, name, VALUES, output] for name in runpy.run_path(str(job))["TYPES"]}
    figures = compare(contenders, output, options.rounds, digest_in_any_order)
    show(f"Shuffling {VALUES:,} values", figures, "tuple")
