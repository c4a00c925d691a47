"""Every public name, in the order of the reference. A name that is not listed here is internal.

Each key is a path below `stratagp`. For a class, the value lists its public methods and properties. Its plain
attributes are described in its docstring. tests/release/test_public_names.py compares this file with the packages.
"""

# For a class that has no internal members without a leading underscore.
EVERY_METHOD = "*"


def _in(package: str, names: str) -> dict[str, str]:
    """List functions, or classes that need only their own docstring, from one package."""
    return {f"{package}.{name}".lstrip("."): "" for name in names.split()}


SECTIONS = {
    "Estimators": {
        "DeepGPRegressor": EVERY_METHOD,
        "DeepGPClassifier": EVERY_METHOD,
        "AutoregressiveGPRegressor": EVERY_METHOD,
        "SparseGPRegressor": EVERY_METHOD,
        "ExactGPRegressor": EVERY_METHOD,
        "load": "",
        "models.PredictiveDistribution": (
            "mean std mean_and_std interval quantile cdf crps log_prob chance_between sample summary blocks"
        ),
    },
    "Experiments and simulators": {
        "Optimizer": "ask tell best pareto recommend window predict_distribution chance_of_limits chance_of_failure",
        **_in("", "most_informative sensitivity infer_parameters"),
    },
    "Reports": {
        "reports.assess": "",
        "reports.Assessment": "scores",
        **_in("reports", "NumberAssessment ClassAssessment write_report write_study write_inference"),
        **_in("reports", "plot_predictions plot_calibration plot_residuals plot_survival plot_forecast"),
        **_in("reports", "plot_reliability plot_confusion plot_precision_recall plot_costs"),
        **_in("reports", "plot_importance plot_training plot_effect plot_layer"),
    },
    "Serving": _in("server", "create_app"),
    "Large tables": _in("", "TableFiles Checkpoint use_cpus use_cluster use_cache"),
    "Errors and warnings": _in(
        "", "StrataGPError InputError ModelFileError TrainingError ClusterError DataWarning FitWarning"
    ),
    "Kernels": {
        "kernels.Kernel": "__call__ diagonal gram for_width random_features among_inducing from_inducing",
        "kernels.Stationary": "correlation frequency_scales",
        **_in("kernels", "RBF Matern12 Matern32 Matern52 RationalQuadratic Periodic Linear White"),
        **_in("kernels", "Sum Product OnColumns Convolutional"),
        "kernels.Patches": "grid",
        "kernels.Positive": "value",
        "kernels.PerInput": "",
        "kernels.Fixed": "value",
    },
    "Likelihoods": {
        "likelihoods.Likelihood": "expected_log_prob",
        "likelihoods.ScalarLikelihood": "log_prob",
        **_in("likelihoods", "ClassLikelihood Gaussian Heteroscedastic StudentT Poisson NegativeBinomial"),
        **_in("likelihoods", "Bernoulli RobustMax Softmax"),
    },
    "Layers": {
        "layers.GPLayer": "marginals covariance inducing_distribution sample prior penalty",
        "layers.FullPosterior": "start",
        "layers.SharedPosterior": "start",
        **_in("layers", "MeanFunction IdentityMean LinearMean ConvolutionalLayer LatentLayer WarpLayer Heads"),
        "layers.Layer": "draw penalty prepare",
        "layers.GaussianLayer": "marginals",
    },
    "Models": {
        "models.build_deep_gp": "",
        "models.DeepGP": "layers marginals sample_layers prior penalty",
        "models.Predictor": "distribution probabilities marginals",
        **_in("models", "ExactGP MomentMatchedGP AutoregressiveGP Stack Model"),
        "as_estimator": "",
    },
    "Objectives": {
        "objectives.Batch": "of minibatch",
        "objectives.Terms": "total",
        **_in("objectives", "elbo importance_weighted_bound ep_energy collapsed_bound with_optimal_signal"),
        **_in("objectives", "log_marginal_likelihood exact_last_layer_bound autoregressive_bound"),
        **_in("objectives", "streaming_bound summarise Summary"),
        "objectives.ContinuedGP": "of",
    },
    "Training": _in("training", "fit History Interrupted"),
    "Data sets": _in("datasets", "uci mnist rectangles generated_rectangles mountain_car Split"),
}

# A type alias has no docstring, so it is described here.
TYPE_ALIASES = {
    "objectives.Objective": "A function that takes a model, a `Batch` and a random key, and returns `Terms`."
}

# Users get these objects from the functions above, and never import their classes. So the paths may change.
RESULTS = {
    "fitted.function.RowFunction": "__call__ std jacobian",
    "fitted.function_draws.Functions": "__call__ gradients",
    "analysis.sensitivity.Sensitivity": "mean std quantile chance_above chance_below",
    "analysis.inference.Inference": "",
    "analysis.estimate.Estimate": "",
    "estimators.study.StudyRegressor": "",
}
