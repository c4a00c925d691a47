"""Carrying out a plan: train all layers, refine the last one, calibrate the error bars."""

from functools import lru_cache, partial

from stratagp.core.cluster import current_process_group
from stratagp.estimators.calibration import calibrate
from stratagp.estimators.left_out import leave_one_out
from stratagp.estimators.plan import Plan
from stratagp.estimators.priors import with_lengthscale_prior, with_summary
from stratagp.estimators.refinement import SMALL_TABLE_ROWS, refine, with_best_posterior
from stratagp.estimators.sources import Job
from stratagp.estimators.warm_start import warm_start
from stratagp.likelihoods import Likelihood
from stratagp.models import DeepGP, MomentMatchedGP, build_deep_gp
from stratagp.objectives import ContinuedGP, Objective, elbo, ep_energy, importance_weighted_bound
from stratagp.training import History, Interrupted, fit
from stratagp.training.blocks import Blocks


# Cached, so that fits of one size share compiled code.
@lru_cache(maxsize=8)
def _energy(n_rows: float) -> Objective:
    return partial(ep_energy, n_rows=n_rows, alpha=min(1.0, n_rows / 2))


def train_deep(plan: Plan, job: Job, likelihood: Likelihood, seed: int, verbose: bool) -> tuple[DeepGP, History]:
    def label(text: str) -> str | None:
        return text if verbose else None

    # With random_state=None, each process has drawn a seed of its own.
    data, seed = job.data, current_process_group().gather_values(seed)[0] if job.stream else seed
    model = build_deep_gp(data.x, likelihood, seed=seed, **plan.building)
    training = dict(plan.training)
    if job.earlier and (warm := warm_start(model, job, job.earlier, seed)):
        model, training["max_steps"] = warm, plan.warm_steps
    elif job.earlier and job.earlier.summary:
        model = ContinuedGP.of(model, job.earlier.summary)
    rows = job.stream(training["max_steps"] * training["batch_size"], seed) if job.stream else Blocks.of(data)
    objective: Objective = importance_weighted_bound if plan.building["latent_dim"] else elbo
    if plan.matches_moments:
        model, objective = MomentMatchedGP.of(model), _energy(sum(rows.processes.gather_values(rows.total_weight)))
    if plan.prior_std:
        objective = with_lengthscale_prior(objective, plan.prior_std, plan.kl_weight)
    if isinstance(model, ContinuedGP):
        objective = with_summary(objective)
    model, history = fit(
        model, rows, objective, seed=seed, label=label("Training"), checkpoint=job.checkpoint, **training
    )
    try:
        left_out = None
        if plan.refine_steps:
            shared = {name: plan.training[name] for name in ("dtype", "early_stopping")}
            refined = refine(model, data, seed, max_steps=plan.refine_steps, label=label("Refining"), **shared)
            left_out = leave_one_out(refined.model, data, seed, refined.extra_noise)
            # A large table is refined on a sample, which can lose to what all rows taught the first stage.
            rival = leave_one_out(model, data, seed) if len(data.x) > SMALL_TABLE_ROWS else None
            if rival is not None and rival.rmse.sum() < left_out.rmse.sum():
                left_out = rival
            else:
                model, history = refined.model, history.followed_by(refined.history)
        elif plan.calibrates:
            # The sample of a stream knows less than training has seen.
            model = model if job.stream else with_best_posterior(model, data, seed)
            left_out = leave_one_out(model, data, seed)
        if left_out is not None:
            history.left_out_rmse = left_out.rmse.tolist()
            model = calibrate(model, left_out, seed, label("Calibrating")) if plan.calibrates else model
    except KeyboardInterrupt:
        # A half-finished stage is no model, so the last whole one is kept.
        history.outcome = "interrupted"
        raise Interrupted(model, history) from None
    return DeepGP(model.likelihood, model.hidden, model.last) if isinstance(model, ContinuedGP) else model, history
