"""The same deep GP in GPflux and in GPyTorch: RBF with ARD, and one kernel and one set of inducing points a layer.

Each class runs in its library's own environment, so it imports that library itself.
"""

from typing import Any

import numpy as np

WIDEST_HIDDEN = 30
N_DRAWS = 32  # in prediction, as in stratagp


class GPflux:
    precision = "float64"

    def __init__(self, variant: str, layers: int, inducing: np.ndarray, n_rows: int, n_classes: int) -> None:
        import gpflow
        import gpflux
        import tensorflow as tf
        import tf_keras

        def layer(points: np.ndarray, width: int, mean: Any) -> Any:
            rbf = gpflow.kernels.RBF(lengthscales=np.full(points.shape[1], np.sqrt(points.shape[1])))
            variables = gpflow.inducing_variables
            shared = variables.SharedIndependentInducingVariables(variables.InducingPoints(points.copy()))
            kernel = gpflow.kernels.SharedIndependent(rbf, width)
            return gpflux.layers.GPLayer(kernel, shared, n_rows, mean_function=mean, num_latent_gps=width)

        stack, width = [], min(inducing.shape[1], WIDEST_HIDDEN)
        for _ in range(layers - 1):
            mean = gpflow.mean_functions.Identity()
            if inducing.shape[1] > width:
                mean = gpflow.mean_functions.Linear(np.eye(inducing.shape[1], width))
                gpflow.set_trainable(mean, False)
            stack.append(layer(inducing, width, mean))
            stack[-1].q_sqrt.assign(stack[-1].q_sqrt * 1e-5)
            inducing = inducing[:, :width]
        stack.append(layer(inducing, n_classes or 1, gpflow.mean_functions.Zero(n_classes or 1)))

        class Softmax(gpflow.likelihoods.Softmax):
            # GPflux passes no inputs and float labels, and GPflow's softmax accepts neither.
            def variational_expectations(self, _: None, mean: Any, variance: Any, y: Any) -> Any:
                return super().variational_expectations(y, mean, variance, tf.cast(y, tf.int32))

        likelihood = Softmax(n_classes) if n_classes else gpflow.likelihoods.Gaussian(0.05)
        likelihood.num_monte_carlo_points = 2
        model, self.optimizer = gpflux.models.DeepGP(stack, likelihood), tf_keras.optimizers.Adam(0.01)

        @tf.function(jit_compile=variant == "xla")
        def step(x: Any, y: Any) -> Any:
            with tf.GradientTape() as tape:
                loss = -model.elbo((x, y)) / n_rows
            variables = model.trainable_variables
            self.optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
            return loss

        @tf.function(jit_compile=variant == "xla")
        def draws(x: Any) -> Any:
            # The first layer's marginals are the same for all draws.
            mean, variance = stack[0].predict(x)
            for own in stack[1:]:
                noise = tf.random.normal((N_DRAWS * x.shape[0], width), dtype=x.dtype)
                copies = [noise.shape[0] // mean.shape[0], 1]
                mean, variance = own.predict(tf.tile(mean, copies) + tf.tile(tf.sqrt(variance), copies) * noise)
            return tf.reshape(mean, (N_DRAWS, -1)), tf.reshape(variance + likelihood.variance, (N_DRAWS, -1))

        self.step = lambda x, y: float(step(x, y[:, None].astype(float)))
        self.draws = lambda x: [own.numpy() for own in draws(x)]

    def set_rate(self, rate: float) -> None:
        self.optimizer.learning_rate.assign(rate)


class GPyTorch:
    precision = "float32"

    def __init__(self, variant: str, layers: int, inducing: np.ndarray, n_rows: int, n_classes: int) -> None:
        import gpytorch
        import torch
        from gpytorch import kernels, likelihoods, means, variational
        from gpytorch.models import deep_gps

        class Layer(deep_gps.DeepGPLayer):
            def __init__(self, width_in: int, outputs: int | None, is_hidden: bool) -> None:
                shape, points = torch.Size([outputs] if outputs else []), torch.tensor(inducing[:, :width_in]).float()
                posterior = variational.CholeskyVariationalDistribution(len(points), batch_shape=shape)
                super().__init__(variational.VariationalStrategy(self, points, posterior), width_in, outputs)
                self.mean = means.LinearMean(width_in) if is_hidden else means.ZeroMean()
                self.kernel = kernels.ScaleKernel(kernels.RBFKernel(ard_num_dims=width_in))
                self.kernel.base_kernel.lengthscale = width_in**0.5

            def forward(self, x: Any) -> Any:
                return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))

        class Model(deep_gps.DeepGP):
            def __init__(self) -> None:
                super().__init__()
                width = min(inducing.shape[1], WIDEST_HIDDEN)
                hidden = [Layer(width if index else inducing.shape[1], width, True) for index in range(layers - 1)]
                self.layers = torch.nn.Sequential(*hidden, Layer(width, n_classes or None, False))
                self.likelihood = likelihoods.GaussianLikelihood()

            def forward(self, x: Any) -> Any:
                return self.layers(x)

        device = "cuda" if torch.cuda.is_available() else "cpu"
        model = Model().to(device)
        bound = gpytorch.mlls.DeepApproximateMLL(gpytorch.mlls.VariationalELBO(model.likelihood, model, n_rows))
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
        torch.set_flush_denormal(True)

        def step(x: np.ndarray, y: np.ndarray) -> float:
            optimizer.zero_grad()
            with gpytorch.settings.num_likelihood_samples(1):
                f, truth = model(torch.tensor(x, device=device).float()), torch.tensor(y, device=device)
                if n_classes:
                    logits = f.mean + f.variance.sqrt() * torch.randn_like(f.mean)
                    loss = torch.nn.functional.cross_entropy(logits[0], truth)
                    loss = loss + model.variational_strategy.kl_divergence() / n_rows
                else:
                    loss = -bound(f, truth.float())
            loss.backward()
            optimizer.step()
            return loss.item()

        def draws(x: np.ndarray) -> list[np.ndarray]:
            model.eval()
            with torch.no_grad(), gpytorch.settings.num_likelihood_samples(N_DRAWS), gpytorch.settings.fast_pred_var():
                f = model(torch.tensor(x, device=device).float())
                return [f.mean.cpu().numpy(), (f.variance + model.likelihood.noise).cpu().numpy()]

        self.step, self.draws = step, draws
