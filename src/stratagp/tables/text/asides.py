"""Recognising the rows of a table that are not data: units, comments, footnotes and summaries."""

import re

import polars as pl

from stratagp.common.messages import counted, listed, quoted
from stratagp.encoding.cells import MISSING
from stratagp.tables.grid import Grid, line_word
from stratagp.tables.text.header import is_value

_MOST_UNIT_ROWS, _MOST_LAST_ROWS = 3, 12
_TOTAL = re.compile(r"(grand )?totals?|sum|summe|gesamt|totale|totaal|合计|合計|итого")
_AVERAGE = re.compile(r"(overall |grand )?(average|mean)s?|avg|median|mittelwert|moyenne|promedio|平均|среднее")
# These words can also be ordinary labels, so a single such row is not taken for a summary.
_STATISTIC = re.compile(
    r"n|count|min(imum)?|max(imum)?|range|s\.?d|s\.?e\.?m?|%? ?(cv|rsd) ?%?|var(iance)?|"
    r"(std?\.?|standard) ?(dev(iation)?|err(or)?)?"
)


def usual_size(rows: pl.DataFrame) -> int:
    """Return the commonest number of cells among the rows that are not blank."""
    return int(rows.filter(pl.col("filled") > 0)["size"].mode().to_numpy().max(initial=1))


def count_unit_rows(rows: pl.DataFrame) -> int:
    """Count the rows of units at the top: those with no numbers, and with words where the data below has values."""
    top = rows["cells"].head(_MOST_UNIT_ROWS + 1).to_list()
    count = next((index for index, row in enumerate(top) if any(map(is_value, row))), 0)
    words = [
        {cell for cell, below in zip(row, top[count], strict=False) if is_value(below) and cell.lower() not in MISSING}
        for row in top[:count]
    ]
    # Rows that repeat a word, such as "ND", are more likely data.
    return count if all(words) and sum(map(len, words)) == len(set().union(*words)) else 0


def without_asides(rows: pl.DataFrame, titles: list[str] | None, grid: Grid, notes: list[str]) -> pl.DataFrame:
    """Remove blank rows, comments, footnotes and summary rows, and add a note on each kind that is removed."""
    word = line_word(grid.dialect)
    width = len(titles) if titles else usual_size(rows)
    if width == 1:
        # With one column, a blank line is the only way to write an empty cell.
        return rows
    first = pl.col("cells").list.first()
    comment = first.str.contains("^(#[^0-9]|#$|```)") & ~first.str.to_lowercase().is_in(MISSING)
    # A row of the usual width that starts with "#" may be data, such as a colour or a rank.
    is_alone = (pl.col("filled") == 1) & first.str.contains("^#+ [^0-9]")
    comment &= is_alone | (pl.col("size") != usual_size(rows))
    if titles:
        # Also remove the line of dashes that Markdown and SQL shells draw below a header.
        top = rows.head(1).filter(pl.col("cells").list.join(",").str.contains(r"^,?([:+=-]{3,},?)+$"))
        comment |= pl.col("index").is_in(top["index"].to_list())
    # The full test is slow, so it is applied only to the few rows that could be comments.
    suspects = rows.filter((pl.int_range(pl.len()) == 0) | first.str.contains("^[#`]"))
    asides = suspects.filter(comment)["line"].to_list()
    if blank := rows.select(((pl.col("filled") == 0) & (pl.col("size") == width)).sum()).item():
        notes.append(f"Passed over {counted(blank, 'row')} with nothing in any column.")
    rows = rows.filter(~pl.col("line").is_in(asides), pl.col("filled") > 0)
    if not grid.continues and (footer := _footnotes(rows, width)):
        asides += rows["line"].tail(footer).to_list()
        rows = rows.head(-footer)
    if asides:
        notes.append(f"Passed over comments on {word.lower()} {listed([*map(str, asides)])}.")
    if not grid.continues and (labels := _summary_labels(rows)):
        lines = listed(rows["line"].tail(len(labels)).cast(pl.String).to_list())
        notes.append(f"Passed over the summary on {word.lower()} {lines} ({listed([*map(quoted, labels)])}).")
        rows = rows.head(-len(labels))
    return rows


def _footnotes(rows: pl.DataFrame, width: int) -> int:
    """Count the footnotes at the end: rows that hold one sentence each, after a blank row."""
    for count, row in enumerate(rows.tail(min(10, max(0, rows.height - 1))).reverse().iter_rows(named=True), 1):
        text = "".join(row["cells"])
        if width < 3 or row["filled"] > 1 or is_value(text) or " " not in text:
            break
        if row["index"] - rows["index"][-count - 1] > 1:
            return count
    return 0


def _summary_labels(rows: pl.DataFrame) -> list[str]:
    """Return the labels of the rows at the end that are totals, averages or other summaries."""
    labels: list[str] = []
    for row in rows["cells"].tail(min(_MOST_LAST_ROWS, max(0, rows.height - 2))).reverse().to_list():
        words = {cell for cell in row if cell.lower() not in MISSING and not is_value(cell)}
        label = words.pop() if len(words) == 1 else ""
        if not any(kind.fullmatch(label.lower().rstrip(":.")) for kind in (_TOTAL, _AVERAGE, _STATISTIC)):
            break
        if (rows["cells"].list.get(row.index(label), null_on_oob=True) == label).sum() > 1:
            break
        labels.insert(0, label)
    keys = [label.lower().rstrip(":.") for label in labels]
    doubtful = [key for key in keys if _STATISTIC.fullmatch(key)]
    if len(doubtful) == 1 and doubtful[0] == keys[0] and not any(map(_AVERAGE.fullmatch, keys)):
        return labels[1:]
    return labels
