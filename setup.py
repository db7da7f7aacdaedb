from glob import glob

from Cython.Build import cythonize
from setuptools import Extension, setup

KERNEL = "src/mapfold/kernel"

kernel = Extension(
    "mapfold.kernel.native",
    [f"{KERNEL}/native.pyx"],
    depends=sorted(glob(f"{KERNEL}/*.hpp")),
    include_dirs=[KERNEL],
    language="c++",
    extra_compile_args=["-std=c++17", "-O3", "-g0", "-fvisibility=hidden"],
)

setup(ext_modules=cythonize([kernel], build_dir="build", include_path=["src"]))
