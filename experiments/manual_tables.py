"""Write the manual's tables from the records.

python experiments/manual_tables.py

A table stands under a line such as `<!-- poster_images: poster_mnist -->`. That names the script whose `table` makes
it, and its records, if their name is another.
"""

import importlib
import re
from pathlib import Path

from records import RESULTS, Records

PAGES = sorted((Path(__file__).parents[1] / "docs").glob("*.md"))
_TABLE = re.compile(r"^(<!-- (\w+)(?:: (\w+))? -->\n\n)(?:\|.*\n)*\n?", re.MULTILINE)


def with_current_tables(page: str) -> str:
    def current(found: re.Match) -> str:
        mark, script, name = found.groups()
        return f"{mark}{importlib.import_module(script).table(Records(RESULTS / f'{name or script}.jsonl'))}\n\n"

    return _TABLE.sub(current, page)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(with_current_tables(path.read_text()))
