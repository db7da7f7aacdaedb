"""Builds every native.pyx under src as an extension, on all cores."""

import os
import re
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

CORES = os.cpu_count()
FLAGS = ["-std=c++17", "-O3", "-g0", "-fvisibility=hidden", "-fno-plt"]
# Fusing a multiplication with an addition would round floats otherwise than CPython does.
FLAGS += ["-ffp-contract=off"]
# A value is written as two words, and reading those back as one vector stalls.
FLAGS += ["-fno-tree-slp-vectorize"]


def extension(source):
    own = list(source.parent.rglob("*.hpp"))
    included = {name for header in own for name in re.findall(r'#include "(mapfold/\w+)', header.read_text("utf-8"))}
    headers = {*own, *(header for name in {"mapfold/kernel", *included} for header in Path("src", name).rglob("*.hpp"))}
    return Extension(
        ".".join(source.with_suffix("").parts[1:]),
        [str(source)],
        depends=sorted(map(str, headers)),
        include_dirs=["src", str(source.parent)],
        language="c++",
        extra_compile_args=FLAGS,
    )


if __name__ == "__main__":  # Cython's worker processes may import this file.
    extensions = [extension(source) for source in sorted(Path("src").rglob("native.pyx"))]
    extensions = cythonize(extensions, build_dir="build", include_path=["src"], nthreads=CORES)
    # The largest starts first, so that it does not finish alone.
    extensions.sort(key=lambda built: os.path.getsize(built.sources[0]), reverse=True)
    setup(ext_modules=extensions, options={"build_ext": {"parallel": CORES}})
