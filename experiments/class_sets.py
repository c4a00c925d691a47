"""How often 90% sets of classes hold each class on imbalanced tables, with and without `per_class`.

python experiments/class_sets.py TABLE...

Each table is a .csv or .csv.gz whose last column is the class. Each half of its rows is predicted from the other.
"""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from records import Records, listing, parser_for, start
from sklearn.model_selection import StratifiedKFold

import stratagp

LEVEL = 0.9


def sets_of_all_rows(X: pd.DataFrame, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the usual sets and those for each class, both of shape (rows, classes)."""
    usual, per_class = np.zeros((2, len(y), len(set(y))), bool)
    for train, test in StratifiedKFold(2, shuffle=True, random_state=0).split(X, y):
        model = stratagp.DeepGPClassifier().fit(X.iloc[train], y[train])
        usual[test] = model.predict_set(X.iloc[test], LEVEL)
        per_class[test] = model.predict_set(X.iloc[test], LEVEL, per_class=True)
    return usual, per_class


def table(records: Records) -> str:
    columns = {"table": "{table}", "class": "{label}", "rows": "{n_rows:,}", "usual sets hold it": "{usual:.0%}"}
    columns |= {"with `per_class`": "{per_class:.1%} ± {standard_error:.1%}", "classes in its sets": "{size:.2f}"}
    return listing(records.where(), columns)


def main() -> None:
    parser = parser_for(__doc__, quick=False)
    parser.add_argument("tables", type=Path, nargs="+")
    arguments = parser.parse_args()
    records = start(arguments, "class_sets")
    warnings.simplefilter("ignore")
    for path in arguments.tables:
        if not records.lacks(table=(name := path.name.partition(".")[0])):
            continue
        cells = pd.read_csv(path, keep_default_na=False, na_values=[""])
        labels, codes = np.unique(cells.iloc[:, -1].to_numpy().astype(str), return_inverse=True)
        usual, per_class = sets_of_all_rows(cells.iloc[:, :-1], codes)
        for code in np.argsort(counts := np.bincount(codes)):
            own, n_rows = codes == code, int(counts[code])
            records.add(
                table=name,
                label=str(labels[code]),
                n_rows=n_rows,
                usual=usual[own, code].mean(),
                per_class=per_class[own, code].mean(),
                standard_error=np.sqrt(LEVEL * (1 - LEVEL) / n_rows),
                size=per_class[own].sum(axis=1).mean(),
            )
    print(table(records))


if __name__ == "__main__":
    main()
