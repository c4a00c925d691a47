"""Giving each column of a file a unique name. Both functions return a dict from a column's index to its name."""

import unicodedata

from stratagp.common.errors import InputError
from stratagp.common.messages import counted, quoted
from stratagp.tables.options import ReadOptions
from stratagp.tables.rules import Rules


def name_by_header(
    titles: list[str], empty: list[bool], options: ReadOptions, where: str, notes: list[str]
) -> dict[int, str]:
    """Name the columns by their titles, leaving out empty columns with no title and resolving repeated titles."""
    titles = [unicodedata.normalize("NFC", " ".join(title.split())) for title in titles]
    names: dict[int, str] = {}
    places: dict[str, int] = {}
    for place, is_empty in enumerate(empty):
        if is_empty and not titles[place]:
            continue
        name = titles[place] or f"unnamed {place + 1}"
        if name in places:
            if options.repeated_names is None:
                raise InputError(
                    f"{where} calls both column {places[name] + 1} and column {place + 1} {quoted(name)}. "
                    "Use --repeated-names number to keep both, or --repeated-names first to keep the first."
                )
            if options.repeated_names == "first":
                notes.append(f"Left out column {place + 1}, a second {quoted(name)}.")
                continue
            copy = 2
            while f"{name}_{copy}" in places or f"{name}_{copy}" in titles:
                copy += 1
            name = f"{name}_{copy}"
            notes.append(f"Column {place + 1} is called {quoted(name)}.")
        names[place], places[name] = name, place
    return names


def name_by_position(empty: list[bool], rules: Rules | None, optional: list[str], notes: list[str]) -> dict[int, str]:
    """Name the columns of a file with no header: as in the training file if there are `rules`, or else by number."""
    filled = [place for place, is_empty in enumerate(empty) if not is_empty]
    trimmed = range(filled[0], filled[-1] + 1)
    if rules is None:
        notes.append("There is no header, so the columns are named 1, 2, 3 and so on. --header changes that.")
        return {place: str(number) for number, place in enumerate(trimmed, 1)}
    layouts = (rules.names, [name for name in rules.names if name not in optional])
    readings = [
        dict(zip(places, names, strict=True))
        for places in (range(len(empty)), trimmed)
        for names in layouts
        if len(places) == len(names)
    ]
    if not readings:
        raise InputError(
            f"The file has no header and {counted(len(empty), 'column')}, but the training file had "
            f"{len(rules.names)}. Give the same columns, with or without the target, or add a header."
        )
    if len({tuple(reading[place] for place in filled) for reading in readings}) > 1:
        raise InputError(
            "The file has no header and an empty column at its edge, so it is not clear whether the target "
            "column is there. Add a header."
        )
    if rules.header:
        notes.append("There is no header, so the columns are taken to be in the training file's order.")
    return readings[0]
