"""MNIST with `DeepGPClassifier(image_shape=(28, 28))` and its defaults.

python experiments/convolutional.py [--data FOLDER]
"""

import time
from pathlib import Path

from records import Records, listing, parser_for, start

import stratagp


def table(records: Records) -> str:
    columns = {"accuracy": "{accuracy:.2%}", "LL": "{log_likelihood:.4f}", "ECE": "{ece:.4f}"}
    return listing(records.where(), columns | {"CPU s": "{cpu_seconds:.0f}"})


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--data", type=Path, help="a folder with the MNIST files; default: download them")
    arguments = parser.parse_args()
    records = start(arguments, "convolutional")
    if records.lacks():
        X, y, X_test, y_test = (
            part[: 100 if arguments.quick else None] for part in stratagp.datasets.mnist(folder=arguments.data)
        )
        small = {"n_inducing": 4, "hidden_width": 2, "max_steps": 20} if arguments.quick else {}
        began, cpu_began = time.perf_counter(), time.process_time()
        model = stratagp.DeepGPClassifier(image_shape=(28, 28), **small).fit(X, y)
        times = {"seconds": time.perf_counter() - began, "cpu_seconds": time.process_time() - cpu_began}
        records.add(**stratagp.reports.assess(model, X_test, y_test).scores(), steps=model.n_iter_, **times)
    print(table(records))


if __name__ == "__main__":
    main()
