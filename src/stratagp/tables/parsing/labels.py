"""Reading categorical labels, some of which, such as "NA" or "-", look like a mark for an empty cell."""

import polars as pl

from stratagp.common.messages import listed, quoted
from stratagp.encoding.cells import MISSING, blank_out, with_plain_spaces
from stratagp.tables.rules import ColumnRule

# Each key usually marks an empty cell, but is a label in a column that also has one of the listed labels.
_COMPANIONS = {
    **dict.fromkeys(("-", "--", "---", "–"), ("+", "++", "+++", "+/-", "±")),
    "NA": ("EU", "EMEA", "APAC", "LATAM", "ANZ", "MEA", "OC"),
    "Na": ("K", "Ca", "Mg", "Li", "Cl", "Fe"),
}


def read_labels(
    name: str, text: pl.Series, forced: bool, learnt: ColumnRule | None, notes: list[str]
) -> tuple[pl.Series, tuple[str, ...]]:
    """Return a column's labels, and the spellings of an empty cell that were kept as labels.

    With `forced`, as for --categorical, all such spellings are kept. With `learnt`, the training file's choice applies.
    """
    text = with_plain_spaces(text)
    if learnt is not None:
        return blank_out(text, [spelling for spelling in MISSING if spelling not in learnt.labels]), learnt.labels
    distinct = text.drop_nulls().unique(maintain_order=True)
    # A spreadsheet's error values, such as #N/A, are never labels.
    doubtful = distinct.filter(distinct.str.to_lowercase().is_in(MISSING) & ~distinct.str.starts_with("#"))
    kept = [cell for cell in doubtful if forced or distinct.is_in(list(_COMPANIONS.get(cell, ()))).any()]
    spellings = tuple(sorted({cell.lower() for cell in kept}))
    labels = blank_out(text, [spelling for spelling in MISSING if spelling not in spellings])
    if kept:
        shown = listed([*map(quoted, kept)])
        notes.append(f"In column {quoted(name)}, {shown} is a label. If it stands for no value, give --missing.")
    if labels.count() and (blanked := [quoted(cell) for cell in doubtful if cell.lower() not in spellings]):
        notes.append(
            f"In column {quoted(name)}, {listed(blanked)} is an empty cell. --categorical keeps it as a label."
        )
    distinct = labels.drop_nulls().unique(maintain_order=True)
    keys = distinct.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")
    if len(distinct) <= 1000 and len(repeated := keys.filter(keys.is_duplicated())):
        first, second = distinct.filter(keys == repeated[0])[:2]
        notes.append(
            f"Column {quoted(name)} has both {quoted(first)} and {quoted(second)}, which count as two "
            "categories. If they are one, spell them alike."
        )
    return labels, spellings
