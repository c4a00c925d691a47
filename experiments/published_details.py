"""Which details of the reference implementations matter: Adam's β₂, whitening, and approximate EP's means and rate.

python experiments/published_details.py [--data FOLDER]
"""

from functools import partial
from itertools import product
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import records
from sklearn.preprocessing import StandardScaler

from stratagp import datasets
from stratagp.kernels import RBF, White
from stratagp.layers import FullPosterior, GPLayer
from stratagp.likelihoods import Gaussian
from stratagp.models import DeepGP, MomentMatchedGP, Predictor, build_deep_gp
from stratagp.objectives import Batch, Terms, elbo, ep_energy
from stratagp.training import fit

# Each differs from recipe="published" in one way.
VARIANTS: dict[str, dict] = {
    "DSVI": {},
    "DSVI, β₂ = 0.99": {"b2": 0.99},
    "DSVI, not whitened": {"whitens": False},
    "AEP": {"uses_ep": True},
    "AEP, zero means": {"uses_ep": True, "has_means": False},
    "AEP, rate 0.001": {"uses_ep": True, "rate": 0.001},
}


def with_each_gp(model: DeepGP, change: object) -> DeepGP:
    def is_gp(part: object) -> bool:
        return isinstance(part, GPLayer)

    return jax.tree.map(lambda part: change(part) if is_gp(part) else part, model, is_leaf=is_gp)


def rescaled(layer: GPLayer, whiten: bool) -> GPLayer:
    """From q(u) to q(L⁻¹ u), or back."""
    gram = layer.kernel.gram(layer.inducing)
    root = jnp.linalg.cholesky(gram + 1e-6 * jnp.mean(jnp.diag(gram)) * jnp.eye(len(gram)))
    change = jax.scipy.linalg.solve_triangular(root, jnp.eye(len(root)), lower=True) if whiten else root
    posterior = FullPosterior(change @ layer.posterior.mean, change @ jnp.tril(layer.posterior.factor))
    return eqx.tree_at(lambda layer: layer.posterior, layer, posterior)


def unwhitened_elbo(model: DeepGP, batch: Batch, key: jax.Array) -> Terms:
    return elbo(with_each_gp(model, partial(rescaled, whiten=True)), batch, key)


def run(
    data: datasets.Split,
    steps: int,
    b2: float = 0.999,
    rate: float = 0.01,
    whitens: bool = True,
    has_means: bool = True,
    uses_ep: bool = False,
) -> dict:
    inputs, centre, scale = StandardScaler().fit(data.X_train), data.y_train.mean(), data.y_train.std()
    x, y = inputs.transform(data.X_train), (data.y_train - centre) / scale
    model = build_deep_gp(
        x, Gaussian(), hidden_widths=[2 if uses_ep else x.shape[1]], kernel=[RBF() + White(1e-5), RBF()]
    )
    objective = partial(ep_energy, n_rows=len(x)) if uses_ep else elbo if whitens else unwhitened_elbo
    if not has_means:
        # With no mean and no signal, every row would start at one point, where nothing has a gradient.
        [hidden] = model.hidden
        start = FullPosterior(
            np.random.default_rng(0).normal(size=hidden.posterior.mean.shape), hidden.posterior.factor
        )
        model = DeepGP(model.likelihood, (GPLayer(hidden.kernel, hidden.inducing, start),), model.last)
    with jax.enable_x64():
        model = model if whitens else with_each_gp(model, partial(rescaled, whiten=False))
        model, history = fit(
            MomentMatchedGP.of(model) if uses_ep else model,
            Batch.of(x, y),
            objective,
            optax.adam(rate, b2=b2),
            max_steps=steps,
            batch_size=128 if uses_ep else None,
            anneal=False,
            early_stopping=False,
            dtype="float64",
        )
        model = model if whitens else with_each_gp(model, partial(rescaled, whiten=True))
    predicted = Predictor(model, 100).distribution(inputs.transform(data.X_test), centre=centre, scale=scale)
    return {
        "objective": float(np.median(history.objective[-100:])),
        "log_likelihood": predicted.log_prob(data.y_test).mean(),
        "noise": model.likelihood.variance.value.item(),
    }


def table(results: records.Records) -> str:
    columns = {name: f"{{{name}}}" for name in ("data", "split", "variant")}
    return records.listing(results.where(), columns | {"LL": "{log_likelihood:.2f}"})


def main() -> None:
    parser = records.parser_for(__doc__, quick=False)
    parser.add_argument("--data", type=Path, help="a folder with the data files; default: download them")
    parser.add_argument("--sets", nargs="+", default=["energy"])
    parser.add_argument("--splits", nargs="+", type=int, default=[1])
    parser.add_argument("--steps", type=int, default=3000)
    arguments = parser.parse_args()
    results = records.start(arguments, "published_details")
    for name, split, variant in product(arguments.sets, arguments.splits, VARIANTS):
        key = {"data": name, "split": split, "variant": variant, "steps": arguments.steps}
        if results.lacks(**key):
            results.add(
                **key, **run(datasets.uci(name, split, folder=arguments.data), arguments.steps, **VARIANTS[variant])
            )
    print(table(results))


if __name__ == "__main__":
    main()
