"""The tests run with every extra installed, and most users have none."""

import subprocess
import sys

from tests.kit import ROOT

WITHOUT_EXTRAS = """
import importlib, pathlib, sys
sys.modules |= dict.fromkeys("dask distributed prefect_dask psycopg s3fs botocore unstructured".split())
for folder in "ragline", "ragline/flows", "ragline/pipeline", "ragline/schemas":
    for file in sorted(pathlib.Path(folder).rglob("*.py")):
        if not {"migrations", "embed"} & set(file.parts):
            try:
                importlib.import_module(".".join(file.with_suffix("").parts).removesuffix(".__init__"))
            except ImportError:
                print(file)
"""


def test_only_the_cluster_needs_an_extra_to_import():
    found = subprocess.check_output([sys.executable, "-c", WITHOUT_EXTRAS], cwd=ROOT, text=True)
    assert found.split() == ["ragline/flows/dask.py"]
