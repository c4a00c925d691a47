"""The command `stratagp evaluate`, which scores a saved model on a table."""

import json
from contextlib import suppress

import numpy as np

from stratagp.cli.console import show, show_table, tell
from stratagp.cli.options import Data, Event, Json, ModelFile, with_reading_flags
from stratagp.cli.problem import table_files
from stratagp.cli.saved_model import Cost, TrueValues, assess_table, load_model, tables_for
from stratagp.common.errors import InputError, NothingToJudge
from stratagp.tables import ReadOptions


@with_reading_flags
def evaluate(
    model: ModelFile,
    data: Data,
    reading: ReadOptions,
    target: TrueValues = None,
    event: Event = None,
    cost: Cost = None,
    as_json: Json = False,
) -> None:
    """Score a model on a table that has the true values, best one that it was not fitted on.

    * `log_likelihood`: the mean log probability of the truth. Higher is better.

    * `rmse`: the typical error. `coverage_90`: the share of values inside their 90% interval, ideally 0.9.

    * `accuracy`: the share of right classes. `ece`: the gap between confidence and accuracy, ideally 0.
    * `auc`, `average_precision`, `recall`: of the rarer of two classes, or the mean over more, and then of each.
    * `mean_cost`: with --cost, what the mistakes cost per row. `constant_cost`: the same for the best constant.
    * `concordance`: for lifetimes, how often the unit that failed first was predicted to.
    * A score that cannot use every row is followed by its own `_n_rows`.
    """
    saved, n_seen = load_model(model, rows=True), 0.0
    from stratagp.reports.scores import Totals, added, scores_from

    totals: Totals = {}
    for table in tables_for(saved.fitted, table_files(data, reading)):
        with suppress(NothingToJudge):
            assessment = assess_table(saved, table, target, event, cost)
            totals = added(totals, assessment.totals())
            n_seen += (assessment.share_seen or 0) * len(assessment.rows)
    if not totals:
        raise NothingToJudge
    scores, parts = scores_from(totals, saved.fitted.targets)
    if not np.isfinite(scores["log_likelihood"]):
        raise InputError(
            "A target has probability zero under this model, such as one outside its bounds, or a negative count."
        )
    if n_seen >= 0.5 * scores["n_rows"]:
        tell("Warning: Most of these rows were in the training table, so the scores flatter the model.")
    if as_json:
        show(json.dumps({**scores, **parts}))
        return
    for name, target_scores in next(iter(parts.values()), {}).items():
        scores |= {f"{score} of {name}": value for score, value in target_scores.items()}
    show_table([(name, str(value) if isinstance(value, int) else f"{value:.5g}") for name, value in scores.items()])
