"""Wall time from a cold start to GPflux's own converged test log-likelihood, on standard split 0.

GPflux has 2 layers and batches of 512, and stops the clock once it is within 0.01 of its final score. stratagp has
its defaults and no cache. Its max_steps doubles until it gets as far, and only that last fit is timed.
"""

import tempfile
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans
from sklearn.preprocessing import StandardScaler
from worker import measure, peer_parser

from stratagp.datasets import uci


def main() -> None:
    parser = peer_parser(__doc__)
    parser.add_argument("--data", type=Path, help="a folder with the UCI files; default: download them")
    arguments = parser.parse_args()
    for name in ("kin8nm", "protein"):
        x, y, x_test, y_test = uci(name, folder=arguments.data)
        scaled, centre, scale = StandardScaler().fit(x).transform, y.mean(), y.std()
        inducing = KMeans(100, n_init=1, random_state=0).fit(scaled(x)).cluster_centers_
        with tempfile.TemporaryDirectory() as folder:
            path = str(Path(folder, "split.npz"))
            np.savez(path, scaled(x), (y - centre) / scale, scaled(x_test), (y_test - centre) / scale, inducing)
            seconds, scores = np.array(measure(arguments, "converge", "gpflux", path)["path"]).T
            goal, shift = scores[-1] - 0.01, np.log(scale)
            print(f"{name}: GPflux ends at {scores[-1] - shift:.3f} after {seconds[-1]:.0f} s, ", end="")
            print(f"and is within 0.01 after {seconds[np.argmax(scores >= goal)]:.0f} s", flush=True)
            for max_steps in 250 * 2 ** np.arange(7):
                ((own_seconds, score),) = measure(arguments, "converge", "stratagp", path, int(max_steps))["path"]
                print(f"  stratagp, max_steps={max_steps}: {score - shift:.3f} after {own_seconds:.0f} s", flush=True)
                if score >= scores[-1]:
                    break


if __name__ == "__main__":
    main()
