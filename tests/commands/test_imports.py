"""The default model starts quickly, since it leaves the slow libraries alone."""

import subprocess
import sys

import numpy as np
from samples import base

START = """
import sys
from stratagp.cli import main
from stratagp.core import runtime

def imported(*names):
    return sorted(set(names) & set(sys.modules))

def command(line):
    sys.argv = line.split()
    try:
        main()
    except SystemExit as end:
        assert not end.code

runtime._has_plugin = lambda: False  # As on a machine without a GPU.
"""
PREDICTING = """
command("stratagp predict model.gp table.csv --out predicted.csv")
assert not (found := imported("jax", "sklearn", "scipy.stats", "scipy.optimize", "matplotlib", "pandas")), found
command("stratagp report model.gp table.csv --out report.html")
assert not (found := imported("jax", "sklearn", "scipy.stats", "pandas")), found
"""
FITTING = """
command("stratagp fit table.csv --target y --out model.gp")
assert not (found := imported("jax", "sklearn", "scipy.stats", "matplotlib", "pandas")), found

import numpy as np
import stratagp

table = np.loadtxt("table.csv", delimiter=",", skiprows=1)
x, y = table[:, :2], table[:, 2]
for model, target in (stratagp.DeepGPRegressor(effort="quick"), y), (stratagp.DeepGPClassifier(effort="quick"), y > 0):
    model.fit(x, target).save("again.gp")
    assert stratagp.load("again.gp").score(x, target) > 0.9
assert not (found := imported("jax", "equinox", "optax", "matplotlib")), found
"""


def test_the_default_model_fits_saves_loads_and_predicts_without_jax(tmp_path):
    np.savetxt(tmp_path / "table.csv", np.column_stack(base(60)), delimiter=",", header="a,b,y", comments="")
    for program in (FITTING, PREDICTING):
        subprocess.run([sys.executable, "-c", START + program], check=True, cwd=tmp_path)
    assert len((tmp_path / "predicted.csv").read_text().splitlines()) == 61
