"""The suites for SequenceFiles, many small files and one large compressed file."""

import shutil
import subprocess
import sys
from itertools import islice

from measure import JOBS, compare, digest_in_any_order, mapfold, show

import mapfold as mf

SMALL_FILES = 50_000
COMPRESSORS = {"gzip": ".gz", "zstd": ".zst", "xz": ".xz", "bzip2": ".bz2"}


def sequencefile(options):
    for name, path in _sequencefiles(options.work).items():
        contenders = {
            engine: [sys.executable, JOBS / "sequencefile_totals.py", engine, path, options.output]
            for engine in ("mapfold", "pyspark")
        }
        figures = compare(contenders, options.output, options.rounds, digest_in_any_order)
        show(f"6 M clicks in a SequenceFile, {name}", figures, "mapfold")


def small_files(options):
    inputs = {"one file": options.work / "words.txt", f"{SMALL_FILES:,} files": _small_files(options.work)}
    contenders = {name: mapfold("words", path, options.output, "--workers", 2) for name, path in inputs.items()}
    show("words", compare(contenders, options.output, options.rounds, digest_in_any_order), "one file")


def compressed(options):
    plain, output = options.work / "words.txt", options.output
    contenders = {"plain, 2 workers": mapfold("words", plain, output, "--workers", 2)}
    for tool in COMPRESSORS:
        path = _compressed(plain, tool)
        for workers in (2, 1) if tool in ("gzip", "bzip2") else (2,):
            name = f"{tool}, {workers} worker{'s' * (workers > 1)}"
            contenders[name] = mapfold("words", path, output, "--workers", workers)
    show("words, in one file", compare(contenders, output, options.rounds, digest_in_any_order), "plain, 2 workers")


def _sequencefiles(work):
    layouts = {"uncompressed": None, "Snappy blocks": "snappy"}
    paths = {name: work / f"clicks-{codec or 'plain'}-sequencefile" for name, codec in layouts.items()}
    for name, path in paths.items():
        if not path.exists():
            pairs = mf.read_text(work / "clicks.txt").map(lambda line: line.split("\t", 1))
            pairs.write_sequencefile(path, schema=("Text", "Text"), compression=layouts[name])
    return paths


def _small_files(work):
    folder, unfinished = work / "words-in-small-files", work / "unfinished"
    if not folder.exists():
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir()
        with (work / "words.txt").open("rb") as file:
            lines = sum(1 for _ in file)
            file.seek(0)
            for number in range(SMALL_FILES):
                count = lines * (number + 1) // SMALL_FILES - lines * number // SMALL_FILES
                (unfinished / f"{number:05}.txt").write_bytes(b"".join(islice(file, count)))
        unfinished.rename(folder)
    return folder


def _compressed(plain, tool):
    path = plain.with_name(plain.name + COMPRESSORS[tool])
    if not path.exists():
        subprocess.run([tool, "--keep", "--quiet", *["-1"] * (tool == "xz"), plain], check=True)
    return path
