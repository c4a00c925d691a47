"""The time to predict a mean and std from 32 draws, beside GPflux and GPyTorch, and the time for one warm row."""

import statistics

from worker import OURS, PEERS, estimator, least_seconds, measure, peer_parser, table

LAYERS, WIDTH, ROWS = 3, 8, 2048


def main() -> None:
    arguments = peer_parser(__doc__).parse_args()
    results = {key: measure(arguments, "predict", *key, LAYERS, WIDTH, ROWS) for key in PEERS + OURS}
    fastest = min(results[key]["ms"] for key in PEERS)
    print(f"{LAYERS} layers, {WIDTH} wide, M = 100, {ROWS:,} rows")
    for key, own in results.items():
        print(f"{', '.join(key)}, {own['precision']}: {own['ms']:.0f} ms ({fastest / own['ms']:.1f}×)")
    x, y = table(1000, WIDTH)
    # So little noise that the last layer takes all the inducing points that it may.
    model = estimator(max_steps=200).fit(x, x[:, 0] * x[:, 1] * (y > 0))
    times = [least_seconds(lambda row=row: model.predict(row[None], return_std=True), 1) for row in x]
    print(
        f"One row of a default model with {model.n_inducing_} inducing points: {1000 * statistics.median(times):.2f} ms"
    )


if __name__ == "__main__":
    main()
