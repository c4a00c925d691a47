"""Times training steps of one library, in that library's own environment. Prints one JSON line.

python step_worker.py LIBRARY VARIANT LAYERS WIDTH ROWS
"""

import json
import sys
import time
from collections.abc import Callable

import numpy as np

N_INDUCING = 100
REPEATS = 3
Train = Callable[[int], object]


def stratagp_trainer(covariance: str, layers: int, x: np.ndarray, y: np.ndarray) -> tuple[Train, str]:
    import warnings

    import stratagp

    stratagp.use_cpus()
    warnings.simplefilter("ignore", stratagp.FitWarning)
    model = stratagp.DeepGPRegressor(
        n_layers=layers,
        n_inducing=N_INDUCING,
        kernel="rbf",
        likelihood="gaussian",
        covariance=covariance,
        batch_size=len(x),
        early_stopping=False,
        dtype="float32",
    )
    return lambda steps: model.set_params(max_steps=steps).fit(x, y), "float32"


def gpflux_trainer(variant: str, layers: int, x: np.ndarray, y: np.ndarray) -> tuple[Train, str]:
    import gpflow
    import gpflux
    import tensorflow as tf
    import tf_keras

    def layer(width: int, mean: object) -> object:
        kernel = gpflow.kernels.SharedIndependent(gpflow.kernels.RBF(lengthscales=np.ones(x.shape[1])), width)
        points = gpflow.inducing_variables.InducingPoints(x[:N_INDUCING].copy())
        inducing = gpflow.inducing_variables.SharedIndependentInducingVariables(points)
        return gpflux.layers.GPLayer(kernel, inducing, len(x), mean_function=mean, num_latent_gps=width)

    hidden = [layer(x.shape[1], gpflow.mean_functions.Identity()) for _ in range(layers - 1)]
    for own in hidden:
        own.q_sqrt.assign(own.q_sqrt * 1e-5)
    last = layer(1, gpflow.mean_functions.Zero())
    model = gpflux.models.DeepGP([*hidden, last], gpflow.likelihoods.Gaussian(0.05))
    optimizer = tf_keras.optimizers.Adam(0.01)
    data = tf.constant(x), tf.constant(y[:, None])

    @tf.function(jit_compile=variant == "xla")
    def step() -> object:
        with tf.GradientTape() as tape:
            loss = -model.elbo(data)
        optimizer.apply_gradients(
            zip(tape.gradient(loss, model.trainable_variables), model.trainable_variables, strict=True)
        )
        return loss

    return lambda steps: [float(step()) for _ in range(steps)], "float64"


def gpytorch_trainer(variant: str, layers: int, x: np.ndarray, y: np.ndarray) -> tuple[Train, str]:
    import gpytorch
    import torch
    from gpytorch import kernels, means, variational
    from gpytorch.models import deep_gps

    inputs, targets, width = torch.tensor(x).float(), torch.tensor(y).float(), x.shape[1]

    class Layer(deep_gps.DeepGPLayer):
        """One kernel and one set of inducing points for all outputs: the published model, and the faster one."""

        def __init__(self, outputs: int | None) -> None:
            shape = torch.Size([outputs] if outputs else [])
            posterior = variational.CholeskyVariationalDistribution(N_INDUCING, batch_shape=shape)
            super().__init__(
                variational.VariationalStrategy(self, inputs[:N_INDUCING].clone(), posterior), width, outputs
            )
            self.mean = means.LinearMean(width) if outputs else means.ZeroMean()
            self.kernel = kernels.ScaleKernel(kernels.RBFKernel(ard_num_dims=width))

        def forward(self, x: object) -> object:
            return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))

    class Model(deep_gps.DeepGP):
        def __init__(self) -> None:
            super().__init__()
            self.layers = torch.nn.Sequential(*(Layer(width) for _ in range(layers - 1)), Layer(None))
            self.likelihood = gpytorch.likelihoods.GaussianLikelihood()

        def forward(self, x: object) -> object:
            return self.layers(x)

    model = Model()
    bound = gpytorch.mlls.DeepApproximateMLL(gpytorch.mlls.VariationalELBO(model.likelihood, model, len(x)))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    torch.set_flush_denormal(True)

    def train(steps: int) -> None:
        with gpytorch.settings.num_likelihood_samples(1):
            for _ in range(steps):
                optimizer.zero_grad()
                (-bound(model(inputs), targets)).backward()
                optimizer.step()

    return train, "float32"


def seconds(train: Train, steps: int) -> float:
    start = time.perf_counter()
    train(steps)
    return time.perf_counter() - start


def main() -> None:
    library, variant, (layers, width, rows) = sys.argv[1], sys.argv[2], map(int, sys.argv[3:])
    generator = np.random.default_rng(0)
    x = generator.normal(size=(rows, width))
    y = np.sin(x[:, 0] + x[:, 1]) + 0.3 * generator.normal(size=rows)
    train, precision = globals()[f"{library}_trainer"](variant, layers, x, y)
    train(3)
    steps = max(5, int(0.5 * 20 / seconds(train, 20)) if rows < 5000 else 0)
    if library == "stratagp":
        # A fit also encodes, runs k-means and checks its result, so two lengths of fit are subtracted.
        steps = 4_000_000 // (rows * 10)
        short, long = (min(seconds(train, count) for _ in range(REPEATS)) for count in (20, 20 + steps))
        elapsed = long - short
    else:
        elapsed = min(seconds(train, steps) for _ in range(REPEATS))
    print(json.dumps({"ms": 1000 * elapsed / steps, "precision": precision}))


if __name__ == "__main__":
    main()
