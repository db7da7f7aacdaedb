"""The suites for jobs that were written for mrjob and for Hadoop Streaming."""

import shlex
import sys
from functools import partial

from measure import JOBS, MAPFOLD, compare, digest_in_any_order, digest_in_order, show

WORDS = "awk '{for (i = 1; i <= NF; i++) print $i \"\\t1\"}'"
# Keys are joined to "", or awk would compare those that look like numbers by value.
TOTALS = "awk -F '\\t' '$1 \"\" != k {if (NR > 1) print k FS n; k = $1 \"\"; n = 0} {n += $2} END {print k FS n}'"


def mrjob(options):
    """Real mrjob takes minutes, so it runs once."""
    for workload in [name for name in options.workloads if name != "records"]:
        script = [JOBS / "mrjob_jobs.py", "--workload", workload, options.work / f"{workload}.txt"]
        script += ["-r", "local", "--num-cores", 2, "--no-conf", "--quiet", "-o", options.output]
        digest = partial(_agreed_digest, set())
        figures = compare({"mapfold mrjob": [MAPFOLD, "mrjob", *script]}, options.output, options.rounds, digest)
        figures |= compare({"mrjob -r local": [sys.executable, *script]}, options.output, 1, digest)
        show(f"{workload}, as an mrjob job", figures, "mapfold mrjob")


def _agreed_digest(seen, output, name):
    seen.add(digest := digest_in_order(output, name))
    if len(seen) > 1:
        raise SystemExit(f"the output of {name} differs")
    return digest


def streaming(options):
    path, output = options.work / "words.txt", options.output
    ours = [MAPFOLD, "streaming", "-input", path, "-output", output, "-mapper", WORDS, "-reducer", TOTALS]
    ours += ["--workers", 2, "--quiet"]
    source, folder = shlex.quote(str(path)), shlex.quote(str(output))

    def shell(sort):
        return ["sh", "-c", f"mkdir {folder}; cat {source} | {WORDS} | LC_ALL=C {sort} | {TOTALS} > {folder}/part-0"]

    contenders = {
        "mapfold streaming": ours,
        "mapfold streaming -numReduceTasks 2": [*ours, "-numReduceTasks", 2],
        "mapfold streaming -combiner": [*ours, "-combiner", TOTALS],
        "the pipeline, with sort": shell("sort"),
        "the pipeline, with sort -S 4G --parallel 2": shell("sort -S 4G --parallel 2"),
    }
    show("words, with awk", compare(contenders, output, options.rounds, digest_in_any_order), "mapfold streaming")
