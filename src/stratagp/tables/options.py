"""The user's options for reading a file, which resolve what the file leaves ambiguous."""

from dataclasses import dataclass

from stratagp.common.errors import InputError
from stratagp.common.messages import quoted

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}
_DECIMAL_NAMES = {"point": ".", "dot": ".", "comma": ","}
_CHOICES = {
    "decimal": (".", ","),
    "date_order": ("dmy", "mdy", "ymd"),
    "ragged": ("pad", "skip"),
    "repeated_names": ("number", "first"),
}


@dataclass(frozen=True)
class ReadOptions:
    """Options for reading a table. Each is the command-line flag of the same name, and None means to infer it."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    units_row: bool = False
    sheet: str | None = None
    date_order: str | None = None
    missing: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    ragged: str | None = None
    repeated_names: str | None = None

    def __post_init__(self) -> None:
        for field, names in (("separator", _SEPARATOR_NAMES), ("decimal", _DECIMAL_NAMES)):
            object.__setattr__(self, field, names.get(getattr(self, field), getattr(self, field)))
        for field in ("missing", "categorical"):
            given = getattr(self, field) or ()
            object.__setattr__(self, field, (given,) if isinstance(given, str) else tuple(given))
        for field, choices in _CHOICES.items():
            if (value := getattr(self, field)) not in (None, *choices):
                allowed = " or ".join(map(quoted, choices))
                raise InputError(f"--{field.replace('_', '-')} must be {allowed}, not {quoted(value)}.")
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise InputError(f"--separator must be one character, 'tab' or 'space', not {quoted(self.separator)}.")
        if self.skip_rows is not None and self.skip_rows < 0:
            raise InputError(f"--skip-rows cannot be negative, but is {self.skip_rows}.")
