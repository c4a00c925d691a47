"""suggest --save writes the study's own model, which the other commands take."""

import io
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from commanding import run
from serving import serving

import stratagp
from stratagp.decisions.saving import study_regressor
from stratagp.server import create_app

STUDY = """
count = 3
goal = { "Yield (%)" = "maximize" }
limit = { clear = "yes", cost = ":3" }
tolerance = { oven = 2 }
step = { oven = 5 }
levels = "ligands.csv"
save = "study.gp"

[bound]
oven = [80, 160]
cat = ["0.1%", "5%", "log"]
plate = ["96 well", "384 well"]
"""
PARTS = [f"{name}_{part}" for name in ("Yield (%)", "cost") for part in ("mean", "std", "lower", "upper")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, generator = tmp_path_factory.mktemp("study"), np.random.default_rng(0)
    (oven, cat), ligand = generator.uniform([80, 0.1], [160, 5], (20, 2)).round(1).T, np.arange(20) % 5
    results = (oven - 70) * (0.5 + ligand / 10) + generator.normal(size=20)
    runs = {"oven": oven, "cat": [f"{c}%" for c in cat], "plate": ["96 well", "384 well"] * 10}
    runs |= {"ligand": [f"L{each}" for each in ligand], "Yield (%)": ["failed", *map(str, results[1:])]}
    runs |= {"clear": np.where(oven < 140, "yes", "no"), "cost": np.exp(cat / 2 + 0.05 * generator.normal(size=20))}
    pl.DataFrame(runs).write_csv(folder / "runs.csv")
    pl.DataFrame({"ligand": [f"L{n}" for n in range(24)], "bulk": np.arange(24) % 6}).write_csv(folder / "ligands.csv")
    (folder / "study.toml").write_text(STUDY)
    run("suggest", folder / "runs.csv", "--study", folder / "study.toml", "--out", folder / "next.csv")
    return folder


@pytest.mark.slow
def test_predict_gives_the_numbers_of_the_sheet(folder):
    sheet = pl.read_csv(folder / "next.csv")
    sheet["oven", "cat", "plate", "ligand"].write_csv(folder / "new.csv")
    printed = run("predict", folder / "study.gp", folder / "new.csv", "--spec", "cost=:3", "--spec", "clear=1:").stdout
    got, same = pl.read_csv(io.StringIO(printed)), [*PARTS, "failure_probability"]
    np.testing.assert_allclose(got[same], sheet[same], rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(
        got["clear_mean", "spec_probability"], sheet["clear_mean", "limits_probability"], atol=1e-3
    )


@pytest.mark.slow
def test_predict_takes_the_studys_limits_by_default(folder):
    sheet = pl.read_csv(folder / "next.csv")
    new = sheet["oven", "cat", "plate", "ligand"].write_csv()
    got = pl.read_csv(io.StringIO(run("predict", folder / "study.gp", "-", stdin=new).stdout))
    np.testing.assert_allclose(got["spec_probability"], sheet["limits_probability"], atol=1e-3)


@pytest.mark.slow
def test_the_file_knows_its_study_and_takes_other_questions(folder):
    model = stratagp.load(folder / "study.gp")
    study = model.fitted_.study
    assert (study.bounds["cat"], study.log_scaled, study.steps) == ([0.001, 0.05], ["cat"], {"oven": 5})
    assert (study.goals, study.tolerances, len(study.levels["ligand"])) == ({"Yield (%)": "maximize"}, {"oven": 2}, 24)
    at_recipe = model.predict_distribution(pl.DataFrame([study.recipe]))
    assert at_recipe.chance_between(*study.specification(model.target_names_)) > 0.9
    found = json.loads(run("sensitivity", folder / "study.gp", "--target", "cost", "--json").stdout)
    assert found["total"]["cat"]["value"] > 0.9 > 0.1 > found["total"]["oven"]["value"]
    assert "model of a study" in model.summary()
    assert "cannot be exported" in run("export", folder / "study.gp", "--out", folder / "m.onnx", code=2).stderr
    run("update", folder / "study.gp", folder / "runs.csv", "--out", folder / "new.gp", code=2)


@pytest.mark.slow
def test_the_server_starts_at_the_recipe_and_gives_its_prediction(folder):
    model = stratagp.load(folder / "study.gp")
    recipe = model.fitted_.study.recipe
    with serving(create_app(model)) as client:
        starts = {control["name"]: control["start"] for control in client.get("/page/model").json()["controls"]}
        [row] = client.post("/predict", json={"rows": [recipe]}).json()["rows"]
        assert client.post("/page/profile", json={"inputs": [*recipe]}).status_code == 200
    assert all(starts[name] == recipe[name] for name in ("oven", "plate", "ligand"))
    assert starts["cat"] == pytest.approx(recipe["cat"], rel=0.02)
    assert row["Yield (%)_mean"] == pytest.approx(model.predict(pl.DataFrame([recipe]))[0, 0])


def test_a_saved_model_predicts_as_its_optimiser(tmp_path):
    space = {"a": (1e-3, 1, "log"), "n": range(9), "salt": {"p": [1, 5], "q": [2, 3], "r": [4, 4]}, "gas": ["air"]}
    optimizer = stratagp.Optimizer(space, {"y": "minimize"})
    optimizer.tell(points := optimizer.ask(7), [{"y": np.exp(p["n"] / 3) * p["a"] ** 0.2} for p in points])
    study_regressor(optimizer).save(tmp_path / "m.gp")
    new = optimizer.ask(2)
    saved = stratagp.load(tmp_path / "m.gp").predict_distribution(pl.DataFrame(new))
    np.testing.assert_allclose(saved.summary(0.9), optimizer.predict_distribution(new).summary(0.9), rtol=1e-6)


@pytest.mark.slow
def test_a_saved_model_draws_functions_from_its_own_distribution():
    optimizer, new = stratagp.Optimizer({"a": (0, 1)}, {"y": "minimize"}), pl.DataFrame({"a": [0.3, 1.2]})
    optimizer.tell(points := optimizer.ask(7), [{"y": np.sin(4 * p["a"]) + n % 2 / 5} for n, p in enumerate(points)])
    model = study_regressor(optimizer)
    drawn, (mean, std) = model.sample_functions(512)(new), model.predict_distribution(new, latent=True).mean_and_std()
    np.testing.assert_allclose([(drawn.mean(axis=0) - mean) / std, drawn.std(axis=0) / std - 1], 0, atol=0.15)


def test_a_first_round_has_no_model_to_save(tmp_path):
    flags = ("--target", "y", "--goal", "maximize", "--bound", "a=0:1", "--save", tmp_path / "m.gp")
    assert "No model is saved" in run("suggest", *flags).stderr and not Path(tmp_path / "m.gp").exists()
    assert "need different files" in run("suggest", *flags, "--report", tmp_path / "m.gp", code=2).stderr
