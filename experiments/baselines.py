"""Other libraries' regressors, each as a function from (X, y, X_new, seed) to a Gaussian mean and std."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

Gaussian = tuple[np.ndarray, np.ndarray]


def sklearn_gp(x: np.ndarray, y: np.ndarray, x_new: np.ndarray, seed: int) -> Gaussian:
    """The exact GP with a Matérn 5/2 ARD kernel and learnt noise, on standardised data."""
    width = x.shape[1]
    kernel = ConstantKernel() * Matern(np.full(width, np.sqrt(width)), nu=2.5) + WhiteKernel(0.05, (1e-8, 10))
    gp = GaussianProcessRegressor(kernel, normalize_y=True, random_state=seed)
    with warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):
        return make_pipeline(StandardScaler(), gp).fit(x, y).predict(x_new, return_std=True)


def ngboost(x: np.ndarray, y: np.ndarray, x_new: np.ndarray, seed: int) -> Gaussian:
    """NGBoost at rate 0.01: the number of trees is chosen on 20% of the rows, then all rows are fitted."""
    from ngboost import NGBRegressor

    def booster(n_trees: int) -> NGBRegressor:
        tree = DecisionTreeRegressor(max_depth=3, random_state=seed)
        return NGBRegressor(Base=tree, n_estimators=n_trees, random_state=seed, verbose=False)

    x_fit, x_val, y_fit, y_val = train_test_split(x, y, test_size=0.2, random_state=seed)
    trial = booster(2000).fit(x_fit, y_fit, X_val=x_val, Y_val=y_val, early_stopping_rounds=50)
    predicted = booster(trial.best_val_loss_itr + 1).fit(x, y).pred_dist(x_new).params
    return predicted["loc"], predicted["scale"]
