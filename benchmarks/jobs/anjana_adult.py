"""k-anonymity on Adult with anjana, which needs a Python of its own: FOLDER COLUMNS K OUTPUT."""

import sys
from pathlib import Path

import pandas as pd
from anjana.anonymity import k_anonymity

folder, quasi, k, output = Path(sys.argv[1]), sys.argv[2].split(","), int(sys.argv[3]), Path(sys.argv[4])
files = {name: folder / f"adult_hierarchy_{name}.csv" for name in quasi}
hierarchies = {name: dict(pd.read_csv(path, sep=";", header=None)) for name, path in files.items()}
released = k_anonymity(pd.read_csv(folder / "adult.csv", sep=";"), [], quasi, k, 5, hierarchies)
output.mkdir()
released.to_csv(output / "part-00000.csv", sep=";", index=False)
