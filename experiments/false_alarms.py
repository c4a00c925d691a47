"""How often clean test rows draw a warning at prediction, and which columns a fit encodes in another way.

python experiments/false_alarms.py FOLDER [--tables NAME...]

The tables and their first split are those of tables.py. The checks need no fitted model, so none is fitted.
"""

import warnings

import numpy as np
import tables
from awkward_data import with_warnings

from stratagp.encoding import InputEncoder
from stratagp.encoding.dataset import Dataset
from stratagp.fitted.known_rows import KnownRows
from stratagp.fitting.discover.revised_columns import revised_columns

_SINGLE_ROWS = 60


def alarms(split: tables.Split) -> tuple[list[str], str, float]:
    """Return the findings about the columns, the test table's warnings, and the share of single rows that draw one."""
    X, y, new, _ = split
    data, inputs = Dataset.parse(X, y, classifies=y.dtype.kind == "U"), InputEncoder.fit(X)
    inputs, findings = revised_columns(inputs, inputs.transform(X), data)
    known = KnownRows.of(inputs.transform(X), inputs.categories, seed=0)

    def said(rows: slice) -> str:
        x, of_cells = with_warnings(inputs.transform, new.iloc[rows], keep_gaps=True)
        return of_cells + with_warnings(known.warn_of_unlike_rows, x, inputs, new.iloc[rows])[1]

    singles = [bool(said(slice(row, row + 1))) for row in range(min(len(new), _SINGLE_ROWS))]
    return findings, said(slice(None)), float(np.mean(singles))


def main() -> None:
    arguments, results = tables.arguments_for(__doc__, ()), []
    warnings.simplefilter("ignore")
    for name, splits in tables.in_folder(arguments.folder, arguments.tables):
        findings, said, share = alarms(next(splits))
        results.append((bool(said), share))
        if findings or said or share:
            print(f"{name}: {share:.0%} of single rows. At fit: {' '.join(findings)} At prediction: {said}", flush=True)
    tables_warned, shares = np.transpose(results)
    print(f"Warned of: {tables_warned.sum():.0f} of {len(results)} tables, and {shares.mean():.1%} of single rows.")


if __name__ == "__main__":
    main()
