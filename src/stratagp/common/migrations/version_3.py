"""Migrations from format version 2 to version 3, in which all exact GPs are stored as the class `Posterior`."""

from collections.abc import Callable, Mapping
from typing import Any

from stratagp.common.migrations.version_2 import renamed
from stratagp.common.stored_values import Contents, StoredPart

_INFINITELY_SMOOTH = 1e6


def _posterior(old: Contents) -> StoredPart:
    """Convert the fields of a version 2 `Kriging` to a `Posterior`."""
    smoothness, lengthscales, variance, linear, noise, between_groups = old["kernel"]
    kernel = {
        "smoothness": min(float(smoothness), _INFINITELY_SMOOTH),
        "inverse_lengthscales": lengthscales,
        "variance": float(variance),
        "linear_variances": linear,
        "noise": float(noise),
        "group_variance": float(between_groups),
    }
    sites = {"targets": old["y"], "weight": old["weight"], "variance": 0 * old["y"], "groups": None}
    parts = {
        "inputs": old["lens"],
        "kernel": StoredPart("Hyperparameters", kernel),
        "sites": StoredPart("Sites", sites),
    }
    return StoredPart("Posterior", parts | {name: old[name] for name in ("x", "inherited", "multiple", "prepared")})


def _component(old: Contents) -> StoredPart:
    """Convert the fields of a version 2 `Interpolant` to a `Component`."""
    cliff = old["boundary"] and StoredPart(
        "Cliff", {"latent": old["boundary"], "sides": old["last"].fields["x"][:, -1], "blur": 0.0, "sharpening": 0.0}
    )
    added = {"cliff": cliff, "draws": (), "contraction": 0.0, "ceiling": 1.0}
    return StoredPart("Component", {"last": old["last"], "inflation": old["inflation"]} | added)


def _stack(old: Contents) -> StoredPart:
    """Convert the fields of a version 2 `PooledGP` to a version 3 `Stack`."""
    arrays = {name: old[name].fields["array"] for name in ("weights", "far_weights", "extent")}
    rows = {"x": old["training_rows"].fields["array"], "prepared": None}
    parts = {
        "likelihood": old["likelihood"],
        "lead": StoredPart("DeepGP", {name: old[name] for name in ("likelihood", "hidden", "last")}),
        "others": tuple(
            StoredPart("LocalExperts", renamed(each.fields, view="inputs") | rows) for each in old["members"]
        ),
    }
    return StoredPart("Stack", parts | arrays | dict.fromkeys(["noise", "ceiling", "tested_variance", "offsets"]))


_NEW_PARTS: dict[str, Callable[[Contents], StoredPart]] = {
    "Calibrated": lambda old: StoredPart("Calibrated", old | {"keeps_modes": False}),
    "View": lambda old: StoredPart("View", old | {"number_levels": (), "marks_new_levels": False}),
    "ColumnLayer": lambda old: StoredPart("ColumnLayer", renamed(old, jump="cliff")),
    "Emulator": lambda old: StoredPart("CollapsedGP", old),
    "Ensemble": lambda old: StoredPart("Ensemble", renamed(old, members="components")),
    "Interpolant": _component,
    "Jump": lambda old: StoredPart("CliffUnit", old),
    "Kriging": _posterior,
    "Lens": lambda old: StoredPart("InputWarp", old),
    "PooledGP": _stack,
}


def with_new_parts(value: Any, changes: Mapping[str, Callable[[Contents], StoredPart]]) -> Any:
    """Replace each stored part whose name is in `changes` by that function's result, innermost parts first."""
    match value:
        case StoredPart(name, fields):
            fields = with_new_parts(fields, changes)
            return changes[name](fields) if name in changes else StoredPart(name, fields)
        case dict():
            return {key: with_new_parts(item, changes) for key, item in value.items()}
        case tuple() | list():
            return type(value)(with_new_parts(item, changes) for item in value)
    return value


def _column(old: Contents) -> Contents:
    return renamed(old, wild="outliers") | {"usual_range": []} if "wild" in old else old


def model_2_to_3(contents: Contents) -> Contents:
    """Convert a model file's contents from version 2 to version 3."""
    contents = renamed(contents, familiar="known_rows")
    model, dtype = with_new_parts(contents["model"], _NEW_PARTS), contents.pop("dtype")
    if model.name == "Stack":
        model = StoredPart(model.name, model.fields | {"dtype": dtype})
    columns = [_column(column) for column in contents["inputs"]["columns"]]
    held_out = contents["held_out"] and dict(contents["held_out"])
    return contents | {
        "held_out_unit": held_out and held_out.pop("unit"),
        "held_out": held_out,
        "n_rows": contents["coreset"] and contents["coreset"]["n_seen"],
        "average": None,
        "set_thresholds": None,
        "failures": None,
        "holds_rows": True,
        "model": model,
        "inputs": contents["inputs"] | {"columns": columns},
        "notes": {},
        "weighting": {},
    }


def checkpoint_2_to_3(contents: Contents) -> Contents:
    """Convert a checkpoint from version 2 to version 3.

    Version 2 fitted its pilot GPs differently, so targets that those adjusted differ slightly from the current ones.
    The checkpoint is marked, so that resuming does not compare them.
    """
    settings = dict(contents["settings"])
    settings["the format of its rows"] = 1 if settings.pop("the first encoding", False) else 2
    return with_new_parts(contents, _NEW_PARTS) | {"settings": settings, "has today's pilots": False}
