"""Workers reach S3 with the endpoint and keys of their own environment."""

import gzip
from collections import Counter

import pytest

import mapfold as mf


@pytest.mark.integration
def test_a_job_reads_and_writes_s3(make_engine, backend, s3, s3_server):
    lines = [f"word{number % 7} word{number % 3}" for number in range(100)]
    text = "\n".join(lines).encode()
    s3_server.pipe({f"{s3}/in/a": text, f"{s3}/in/b.gz": gzip.compress(text)})
    with make_engine(**backend, split_size=700):
        pairs = mf.read_text(f"{s3}/in/*").flat_map(lambda line: ((word, 1) for word in line.split()))
        counts = pairs.reduce(
            lambda word, ones: [(word, sum(ones))], partitioner=lambda word, n: int(word[-1]) % n, partitions=2
        )
        counts.write_text(f"{s3}/out")
    expected = {"part-00000": b"", "part-00001": b"", "_SUCCESS": b""}
    for word, total in sorted(Counter(" ".join(lines * 2).split()).items()):
        expected[f"part-0000{int(word[-1]) % 2}"] += f"{word}\t{total}\n".encode()
    found = {path.rpartition("/out/")[2]: s3_server.cat_file(path) for path in s3_server.find(f"{s3}/out")}
    assert found.pop("_manifest-00000001.json")
    assert found == expected
