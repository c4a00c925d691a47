"""Carrying out a plan: train all layers, refine the last one, calibrate the error bars."""

from stratagp.core.batch import Batch
from stratagp.estimators.calibration import calibrate
from stratagp.estimators.plan import Plan
from stratagp.estimators.refinement import refine, with_best_posterior
from stratagp.likelihoods import Likelihood
from stratagp.models import DeepGP, build_deep_gp
from stratagp.objectives import elbo, importance_weighted_bound
from stratagp.training import History, Interrupted, fit


def train_deep(
    plan: Plan, data: Batch, likelihood: Likelihood, seed: int, verbose: bool
) -> tuple[DeepGP, History]:
    def label(text: str) -> str | None:
        return text if verbose else None

    model = build_deep_gp(data.x, likelihood, seed=seed, **plan.building)
    objective = importance_weighted_bound if plan.building["latent_dim"] else elbo
    model, history = fit(model, data, objective, seed=seed, label=label("Training"), **plan.training)
    try:
        if plan.refine_steps:
            shared = {name: plan.training[name] for name in ("dtype", "early_stopping")}
            model, later = refine(
                model, data, seed, max_steps=plan.refine_steps, label=label("Refining"), **shared
            )
            history = history.followed_by(later)
        elif plan.calibrates:
            # Leave-one-out errors hold only at q(u)'s optimum.
            model = with_best_posterior(model, data, seed)
        if plan.calibrates:
            model = calibrate(model, data, seed, label("Calibrating"))
    except KeyboardInterrupt:
        # A half-finished stage is no model, so the last whole one is kept.
        history.outcome = "interrupted"
        raise Interrupted(model, history) from None
    return model, history
