"""Finding a column by the name that a user gave."""

import difflib
import re
import unicodedata
from collections.abc import Sequence

from stratagp.common.errors import InputError
from stratagp.common.messages import listed, quoted


def fold(name: str) -> str:
    """Normalise a name's case, white space and Unicode form, so that names can be compared loosely."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def name_words(name: str) -> str:
    """Split a name into lower-case words, so that PassengerId and passenger_id both give "passenger id"."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).casefold()


def match_names(wanted: Sequence[str], available: Sequence[str]) -> dict[str, str]:
    """Map each wanted name to the available column of that name, and leave out those that have none.

    An exact match comes first. Otherwise case and white space are ignored, and several matches raise `InputError`.
    """
    present = set(available)
    found = {name: name for name in wanted if name in present}
    if len(found) == len(wanted):
        return found
    unclaimed: dict[str, list[str]] = {}
    for name in available:
        if name not in found:
            unclaimed.setdefault(fold(name), []).append(name)
    for name in wanted:
        if name not in found and (options := unclaimed.pop(fold(name), None)):
            if len(options) > 1:
                raise InputError(
                    f"Column {quoted(name)} could be any of {listed([quoted(o) for o in options])}. Use the exact name."
                )
            found[name] = options[0]
    return found


def suggestion(name: str, available: Sequence[str], what: str = "columns") -> str:
    """Return a sentence that suggests the closest available name, or lists the names if none is close."""
    folded = {fold(other): other for other in available}
    if nearest := difflib.get_close_matches(fold(name), folded, n=1):
        return f"Did you mean {quoted(folded[nearest[0]])}?"
    return f"The {what} are {listed([quoted(other) for other in available], 20)}."


def resolve_name(name: str, available: Sequence[str]) -> str:
    """Return the available name that matches `name`, or raise `InputError` with a suggestion."""
    if found := match_names([name], available):
        return found[name]
    raise InputError(f"There is no column {quoted(name)}. {suggestion(name, available)}")
