"""Resumes a fit from a checkpoint, even if the defaults have changed since it was written."""

from dataclasses import replace

from stratagp.common.process_group import ALONE
from stratagp.core.cluster import current_process_group
from stratagp.core.parameters import Fixed, map_parts
from stratagp.core.parameters import replace as changed
from stratagp.encoding.dataset import Dataset
from stratagp.fitting.contracts import Context
from stratagp.training.checkpoints import stored_run

_ROW_FORMAT = "the format of its rows"


def with_stored_run(context: Context, data: Dataset) -> Context:
    """Return the context with the checkpoint's starting model, its settings and its format of encoded rows."""
    checkpoint = context.checkpoint
    assert checkpoint is not None
    if (stored := stored_run(checkpoint, current_process_group() if data.stream else ALONE)) is None:
        return context
    from stratagp.layers.gp import USUAL_JITTER, GPLayer  # Only a model in JAX has such a run.

    # The saved training state has its own jitter. The starting model gets the usual one, as in an uninterrupted run.
    model = map_parts(GPLayer, lambda layer: changed(layer, jitter=Fixed(USUAL_JITTER)), stored[0])
    settings = stored[1]
    row_format = settings.get(_ROW_FORMAT, context.row_format)
    checkpoint = replace(checkpoint, arguments={**checkpoint.arguments, _ROW_FORMAT: row_format})
    return replace(context, checkpoint=checkpoint, resumed=model, resumed_settings=settings, row_format=row_format)
