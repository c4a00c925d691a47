"""Moving an emulator's GPs from the training rows onto pseudo-inputs."""

from functools import cache, partial
from typing import Any

import numpy as np
from scipy.special import ndtr

from stratagp.common.shapes import Rows
from stratagp.core.arrays import by_blocks
from stratagp.core.parameters import replace
from stratagp.core.runtime import one_blas_thread
from stratagp.fitting.discover.cliffs import without_rows
from stratagp.fitting.discover.design import Design
from stratagp.gp import Posterior, Sites
from stratagp.gp.cliff import Cliff
from stratagp.gp.compression import imitated_marginals
from stratagp.gp.pseudo_inputs import LIKE_NEW, Kind
from stratagp.models.collapsed import CollapsedGP, Ensemble

_N_PROBES, _CHEAP_POINTS = 256, 1024
_LEAST_SITE_SHARE = 1e-6


class _Compression:
    """Moves the GPs of one emulator onto pseudo-inputs. All share the same points, which the file stores once."""

    def __init__(self, design: Design) -> None:
        self.pseudo_inputs, self.draw = design.pseudo_inputs, cache(self._draw)
        self.n_rows = len(self.pseudo_inputs.hashes)

    def _draw(self, count: int, kind: Kind, seed: int, cliff: Any = None) -> Rows:
        """Draw pseudo-inputs. If `cliff`, which gives a cliff's scores, is set, append a random side to each."""
        points = self.pseudo_inputs.draw(count, kind, seed)
        if cliff is None:
            return points
        chances = ndtr(by_blocks(lambda x: cliff(x)[0], points))
        return np.c_[points, np.where(np.random.default_rng(seed).random(len(points)) < chances, 1.0, -1.0)]

    def _moved(self, gp: Posterior, points: Rows, inherited: Posterior | None) -> Posterior:
        """Return a GP on the points that has the mean of `gp` there, and about its variance."""
        mean, variance = gp.marginals(points)
        student = imitated_marginals(gp.inputs, gp.kernel, points, mean, variance)
        if inherited is None:
            return student
        # The cheaper level's error is part of the prior, so other targets are needed to give the same mean.
        student = replace(student, inherited=inherited, multiple=gp.multiple)
        nearly_exact = Sites(mean, np.full(len(mean), np.inf), _LEAST_SITE_SHARE * variance)
        coefficients = replace(student, sites=nearly_exact).solution.coefficients
        return replace(student, sites=replace(student.sites, targets=mean + student.sites.variance * coefficients))

    def ensemble(self, ensemble: Ensemble) -> Ensemble:
        """Move one of an emulator's ensembles, with those of its cheaper fidelities, onto pseudo-inputs."""
        count, cheaper = max(min(4 * self.n_rows, _CHEAP_POINTS), self.n_rows), ensemble.cheaper
        moved_cheaper, moved_gps, components = cheaper and self.ensemble(cheaper), {}, []
        if cheaper and moved_cheaper:
            pairs = zip(cheaper.components, moved_cheaper.components, strict=True)
            moved_gps = {id(old.last): new.last for old, new in pairs}
        for component in ensemble.components:
            cliff = component.cliff and replace(component.cliff, latent=component.cliff.latent.prepare())
            scores = cliff and partial(Cliff.scores, cliff)
            points, probes = (
                moved_cheaper.with_means(x) if moved_cheaper else x
                for x in (self.draw(count, LIKE_NEW, 0, scores), self.draw(_N_PROBES, LIKE_NEW, 1, scores))
            )
            inherited = component.last.inherited and moved_gps[id(component.last.inherited)]
            last = self._moved(component.last, points, inherited)
            # The points can outnumber the runs and so understate the variance, which is scaled back up.
            shortfall = max(float(component.last.marginals(probes)[1].mean() / last.marginals(probes)[1].mean()), 1)
            moved = replace(component, last=last, inflation=shortfall * component.inflation)
            components.append(replace(moved, cliff=cliff and without_rows(cliff, self.pseudo_inputs)))
        return Ensemble(tuple(components), ensemble.shares, moved_cheaper)


def without_runs(emulator: CollapsedGP, design: Design) -> CollapsedGP:
    """Return the emulator with its GPs moved onto pseudo-inputs, so that it holds no training run."""
    with one_blas_thread():
        return replace(emulator, ensembles=tuple(map(_Compression(design).ensemble, emulator.ensembles)))
