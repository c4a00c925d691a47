"""DeepGPClassifier() beside a random forest and tuned logistic regression, by 5-fold cross-validated log loss.

    python experiments/classification.py --penguins penguins.csv

Finished folds are skipped.
"""

import argparse
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from records import RESULTS, Records, grid
from sklearn import datasets
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import stratagp


def prepared(model: Any) -> Any:
    """The baselines need their inputs filled, encoded and scaled."""
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    return make_pipeline(columns, model)


def methods() -> dict[str, Any]:
    strengths = {"C": np.logspace(-2, 4, 13)}
    return {
        "stratagp": stratagp.DeepGPClassifier(),
        "random forest": prepared(RandomForestClassifier(500, random_state=0)),
        "logistic regression": prepared(
            GridSearchCV(LogisticRegression(max_iter=2000), strengths, scoring="neg_log_loss")
        ),
    }


def table(records: Records) -> str:
    columns = {name: name for name in methods()}
    return grid(records, "data", columns, lambda runs: f"{runs.log_loss.mean():.3f} ± {runs.log_loss.sem():.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--penguins", type=Path, help="the Palmer penguins table; left out if not given")
    parser.add_argument("--mnist", type=Path, help="a folder with MNIST, to score two layers of width 30 on that too")
    parser.add_argument("--sets", nargs="*", default=["wine", "breast_cancer", "digits"])
    parser.add_argument("--out", type=Path, default=RESULTS / "classification.jsonl")
    arguments = parser.parse_args()
    stratagp.use_cpus()
    warnings.simplefilter("ignore", stratagp.DataWarning)
    tables = {name: getattr(datasets, f"load_{name}")(return_X_y=True, as_frame=True) for name in arguments.sets}
    if arguments.penguins:
        penguins = pd.read_csv(arguments.penguins)
        tables["penguins"] = penguins.drop(columns="species"), penguins["species"]

    records = Records(arguments.out)
    for name, (x, y) in tables.items():
        for method, model in methods().items():
            for fold, (train, test) in enumerate(StratifiedKFold(5, shuffle=True, random_state=0).split(x, y)):
                if records.lacks(data=name, method=method, fold=fold):
                    loss = log_loss(y.iloc[test], model.fit(x.iloc[train], y.iloc[train]).predict_proba(x.iloc[test]))
                    records.add(("stratagp", "jax", "scikit-learn"), data=name, method=method, fold=fold, log_loss=loss)
    print(table(records))
    if arguments.mnist and records.lacks(data="mnist"):
        data, began = stratagp.datasets.mnist(folder=arguments.mnist), time.process_time()
        model = stratagp.DeepGPClassifier(n_layers=2, hidden_width=30).fit(data.X_train, data.y_train)
        seconds, chances = time.process_time() - began, model.predict_proba(data.X_test)
        accuracy = np.mean(model.classes_[chances.argmax(axis=1)] == data.y_test)
        records.add(data="mnist", accuracy=accuracy, log_loss=log_loss(data.y_test, chances), cpu_seconds=seconds)
    for record in records.where(data="mnist"):
        print("\nMNIST: {accuracy:.2%} right, log loss {log_loss:.4f}, {cpu_seconds:.0f} CPU s".format(**record))


if __name__ == "__main__":
    main()
