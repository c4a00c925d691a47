"""The default model's mathematics, against JAX's gradients and against plain formulas for an exact GP."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from stratagp.core.parts import map_leaves
from stratagp.gp.deep.algebra import whiteners
from stratagp.gp.deep.backend import Backend
from stratagp.gp.deep.clock import Clock, Seasons
from stratagp.gp.deep.columns import Columns
from stratagp.gp.deep.compression import compressed
from stratagp.gp.deep.conditioning import Experts
from stratagp.gp.deep.division import cell_centres
from stratagp.gp.deep.kernel import covariance, prior_variance, random_features
from stratagp.gp.deep.layers import propagate
from stratagp.gp.deep.objective import Mix, Targets, block_loss, noise_variance
from stratagp.gp.deep.prior import Architecture
from stratagp.gp.deep.pruning import LeastSquares, Ranking, sufficient_size
from stratagp.gp.deep.serving import ReadyMembers
from stratagp.gp.deep.training import loss_and_gradient, served_weights
from stratagp.gp.deep.weights import Parameters, flattened


class Case:
    """A model away from its start, on rows with a coded number, a category, a cycle and a clock."""

    def __init__(self, n_rows=24, n_classes=0, widths=(3,), has_groups=False, is_plain=False):
        self.generator = generator = np.random.default_rng(0)
        self.x = np.c_[generator.normal(size=(n_rows, 2)), np.arange(n_rows) % 5, np.eye(3)[np.arange(n_rows) % 3]]
        clock = Clock.of(self.x, [1], Seasons(np.array([1.5]), np.ones(1), np.ones(2), np.array([0.2])))
        extras = () if is_plain else ({(2,): 0.1}, {0: 3.0}, clock)
        self.columns = Columns.of(self.x, [range(3, 6)], *extras)
        y = np.eye(n_classes)[np.arange(n_rows) % n_classes] if n_classes else np.sin(2 * self.x[:, :1])
        groups = np.arange(n_rows)[:, None] // 4 if has_groups else None
        self.targets = Targets(
            y, generator.uniform(0.5, 2, (n_rows, 1)), generator.uniform(0, 0.1, (n_rows, 1)), groups
        )
        architecture = Architecture(
            self.columns, n_rows, y.mean(axis=0) if n_classes else None, widths, True, has_groups
        )
        self.layout, self.prior = flattened(architecture.blocks(), "float64")
        moved = map_leaves(lambda a: a + 0.3 * generator.normal(size=a.shape), Parameters.start(self.prior, generator))
        self.parameters = moved._replace(log_scales=moved.log_scales * (self.prior.log_stds > 0))
        self.w = served_weights(self.layout, self.prior, self.parameters, 0.0)

    def features(self, x=None):
        return propagate(self.w, self.columns(self.x if x is None else x))[0]

    def measured_covariance(self):
        rows, groups = self.features(), self.targets.groups
        loadings = np.sqrt(rows.noise / self.w["noise"])
        offsets = 0 if groups is None else self.w["group_variance"] * (groups == groups.T) * loadings * loadings.T
        return covariance(self.w, rows, rows)[0] + offsets + np.diag(noise_variance(self.w, self.targets, rows)[:, 0])

    def exact(self, x):
        rows, new = self.features(), self.features(x)
        across = covariance(self.w, new, rows)[0]
        solved = np.linalg.solve(self.measured_covariance(), across.T).T
        variance = prior_variance(self.w, new)[:, 0] - np.sum(solved * across, axis=1)
        return new.mean + solved @ (self.targets.y - rows.mean), variance

    def experts(self, points, count=1):
        basis = self.columns(points)
        return Experts.on(self.w, basis, cell_centres(self.w, basis, count, 0), Backend())

    def member(self, points, count=1, sums=None, stored_on=None):
        experts, stored_on = self.experts(points, count), points if stored_on is None else stored_on
        solved = experts.solver(self.columns(self.x), self.targets, sums)
        return compressed(experts, solved, stored_on, self.columns(stored_on))

    def predicted(self, member, x):
        return map_leaves(lambda part: part[0], ReadyMembers.of([member], self.columns)(self.columns(x)))

    def loss(self, evidence_share, hidden_share=0.0):
        batched = map_leaves(lambda part: part[None], (self.w, self.columns(self.x), self.targets))
        return block_loss(*batched, Mix(*np.reshape([hidden_share, evidence_share], (2, 1, 1, 1))))[0].item()


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    "arguments", [{"widths": (2, 3), "has_groups": True}, {"n_classes": 3}, {"widths": (), "is_plain": True}], ids=str
)
def test_the_gradient_by_hand_is_that_of_jax(arguments):
    case, blocks = Case(**arguments), np.arange(24).reshape(2, 12)
    repeats = None if "n_classes" in arguments else np.c_[case.generator.random(24), np.arange(24) % 3]
    parameters = map_leaves(lambda part: np.vstack([part, 0.9 * part]), case.parameters)
    rows = case.columns(case.x).take(blocks), case.targets._replace(repeats=repeats).take(blocks)
    mix = Mix(np.array([0.2, 0.4])[:, None, None], np.full((2, 1, 1), 0.3))
    block = case.generator.normal(size=parameters.mean.shape), *rows, mix, np.full((2, 1), 5000.0)

    def summed(own, *block):
        return loss_and_gradient(case.layout, case.prior, own, *block)[0].sum()

    loss, gradient = loss_and_gradient(case.layout, case.prior, parameters, *block)
    expected_loss, expected = jax.jit(jax.value_and_grad(summed))(parameters, *block)
    assert loss.sum() == pytest.approx(float(expected_loss), rel=1e-9)
    is_learnt = case.prior.log_stds > 0
    np.testing.assert_allclose(gradient.log_scales[:, is_learnt], expected.log_scales[:, is_learnt], atol=1e-7)
    np.testing.assert_allclose(gradient[1:], expected[1:], atol=1e-7)


def test_the_evidence_is_the_normal_density_of_the_targets():
    case = Case(has_groups=True)
    density = stats.multivariate_normal(case.features().mean[:, 0], case.measured_covariance())
    assert case.loss(1.0) == pytest.approx(-density.logpdf(case.targets.y[:, 0]) / 24 - np.log(2 * np.pi) / 2)


@pytest.mark.parametrize("n_classes", [0, 3])
def test_the_hidden_layers_own_score_is_its_log_error_or_log_loss(n_classes):
    case = Case(n_classes=n_classes)
    mean, y, weight = case.features().mean, case.targets.y, case.targets.weight[:, 0]
    rows = -np.sum(y * special.log_softmax(mean, axis=1), axis=1) if n_classes else (y - mean)[:, 0] ** 2
    expected = np.average(rows, weights=weight)
    assert case.loss(0.3, 1.0) == pytest.approx(expected if n_classes else np.log(expected) / 2, abs=1e-5)


def test_the_scores_are_those_of_leaving_each_row_out():
    case = Case()
    matrix, residuals = case.measured_covariance(), (case.targets.y - case.features().mean)[:, 0]
    errors, crps, densities, grid = [], [], [], np.linspace(0, 40, 400_001)
    for row, others in enumerate(~np.eye(24, dtype=bool)):
        solved = np.linalg.solve(matrix[others][:, others], matrix[others, row])
        errors.append(residuals[row] - solved @ residuals[others])
        std = np.sqrt(matrix[row, row] - solved @ matrix[others, row])
        below = stats.logistic(-errors[-1], 0.59 * std).cdf
        crps.append(np.trapezoid(below(-grid) ** 2 + (1 - below(grid)) ** 2, grid))
        densities.append(stats.t.logpdf(errors[-1], 8, scale=std) - stats.t.logpdf(0, 8))
    parts = crps, np.square(errors), densities
    crps, square, density = (np.average(part, weights=case.targets.weight[:, 0]) for part in parts)
    assert case.loss(0.0) == pytest.approx(0.37 * np.log(crps) + 0.165 * np.log(square) - 0.3 * density, abs=1e-4)


def test_the_penalty_is_the_kl_divergence_from_the_prior():
    case = Case()
    parameters = case.parameters._replace(log_scales=0 * case.parameters.log_scales)
    nodes, weights = np.polynomial.hermite_e.hermegauss(5)
    posterior = stats.norm(parameters.mean, np.exp(parameters.log_std))
    draws = posterior.mean() + posterior.std() * nodes[:, None]
    kl = weights @ np.sum(posterior.logpdf(draws) - stats.norm.logpdf(draws), axis=1) / weights.sum()
    assert parameters.penalty(case.prior, np.ones((1, 1)))[0] == pytest.approx(kl)


@pytest.mark.parametrize("has_groups", [False, True])
def test_an_expert_on_its_own_rows_is_the_exact_gp(has_groups):
    case = Case(has_groups=has_groups, is_plain=True)
    new = case.x[:8] + np.array([0.2, -0.1, 0, 0, 0, 0])
    predicted, (mean, variance) = case.predicted(case.member(case.x), new), case.exact(new)
    np.testing.assert_allclose(predicted.mean, mean, atol=1e-5)
    if not has_groups:  # With groups, the committee adds the variance of their mean offset.
        np.testing.assert_allclose(predicted.variance[:, 0], variance, rtol=2e-3)


def test_rows_in_parts_give_the_same_expert_as_all_at_once():
    case = Case(n_rows=60)
    points, basis = case.x[:20] + np.eye(6)[0] / 10, case.columns(case.x)
    parts = ((basis.take(part), case.targets.take(part)) for part in (slice(25), slice(25, None)))
    members = case.member(points), case.member(points, sums=case.experts(points).summed(parts))
    for whole, in_parts in zip(*(case.predicted(member, case.x) for member in members), strict=True):
        np.testing.assert_allclose(in_parts, whole, atol=1e-8)


@pytest.mark.parametrize("moved_by", [0.0, 0.1])
def test_local_experts_are_near_the_exact_gp_and_leave_no_jump_between_them(moved_by):
    case = Case(n_rows=600, is_plain=True)
    line = np.c_[np.linspace(-2, 2, 2001), np.tile(case.x[0, 1:], (2001, 1))]
    points = np.tile(case.x, (2 if moved_by else 1, 1))
    points[:, :2] += moved_by * case.generator.normal(size=(len(points), 2))
    member = case.member(case.x, count=8, stored_on=points)
    local, exact = case.predicted(member, line), case.exact(line)[0]
    mean = local.mean[:, 0]
    assert len(member.centres) == 8 and np.isin(member.points[:, 0], points[:, 0]).all()
    # An expert sees fewer rows than the exact GP, and its own variance must allow for that.
    assert np.mean((local.mean - exact) ** 2 / local.variance) < 0.5
    assert np.abs(np.diff(mean)).max() < 2 * np.abs(np.diff(exact[:, 0])).max()


def test_few_rows_and_many_get_the_same_from_members_of_unequal_sizes():
    case = Case(n_rows=300, n_classes=3)
    basis = case.columns(case.x)
    members = [case.member(case.x[:size], count) for size, count in ((300, 6), (40, 4))]
    assert members[0].held.shape[1] != members[1].held.shape[1]
    together = ReadyMembers.of(members, case.columns)
    for place, member in enumerate(members):
        alone = ReadyMembers.of([member], case.columns)(basis)
        for expected, many, few in zip(alone, together(basis), together(basis.take(slice(5))), strict=True):
            np.testing.assert_allclose(many[place], expected[0], atol=1e-10)
            np.testing.assert_allclose(few[place], expected[0, :5], atol=1e-10)


@given(st.integers(0, 99), st.integers(1, 2))
def test_a_ranking_adds_the_point_that_least_squares_finds_best(seed, n_outputs):
    generator = np.random.default_rng(seed)
    design, root, coefficients = (generator.normal(size=shape) for shape in ((9, 7), (7, 7), (7, n_outputs)))
    loss = LeastSquares(design, design @ coefficients, root.T @ root, root.T @ root @ coefficients)
    ranking, system = Ranking.of(loss, 4), np.vstack([design, root])

    def fit(points):
        return np.linalg.lstsq(system[:, points], system @ coefficients)[:2]

    for count in range(1, 5):
        *before, last = chosen = ranking.order[:count]
        assert last == min(set(range(7)) - set(before), key=lambda point: fit([*before, point])[1].sum())
        np.testing.assert_allclose(ranking.coefficients(count), fit(chosen)[0], atol=1e-9)
        errors = design[:, chosen] @ fit(chosen)[0] - design @ coefficients
        assert ranking.errors()[count - 1] == pytest.approx(np.sum(errors**2))


def test_a_ranking_starts_with_its_leading_points_and_still_fits_by_least_squares(generator):
    design, target = generator.normal(size=(9, 7)), generator.normal(size=(9, 1))
    ranking = Ranking.of(LeastSquares(design, target, np.zeros((7, 7)), np.zeros((7, 1))), 4, leading=[5, 2])
    assert ranking.order[:2].tolist() == [5, 2]
    np.testing.assert_allclose(ranking.coefficients(4), np.linalg.lstsq(design[:, ranking.order], target)[0], atol=1e-8)


def test_a_ranking_of_repeated_points_stays_exact():
    design, coefficients = np.tile(np.random.default_rng(0).normal(size=(8, 3)), 2), np.ones((6, 1))
    ranking = Ranking.of(LeastSquares(design, design @ coefficients, np.zeros((6, 6)), np.zeros((6, 1))), 5)
    np.testing.assert_allclose(design[:, ranking.order] @ ranking.coefficients(5), design @ coefficients)


@given(st.integers(0, 999))
def test_a_ranking_of_nearly_dependent_points_stays_accurate_between_its_probes(seed):
    probes, points, new = np.random.default_rng(seed).uniform(size=(3, 150, 1))
    design, at_new = (np.exp(-((x - points.T) ** 2)) for x in (probes, new))
    ranking = Ranking.of(LeastSquares(design, np.sin(3 * probes), np.zeros((150, 150)), np.zeros((150, 1))), 100)
    np.testing.assert_allclose(at_new[:, ranking.order] @ ranking.coefficients(100), np.sin(3 * new), atol=0.01)


@pytest.mark.parametrize("unreachable", [0, 3])
def test_an_error_that_no_point_can_remove_makes_an_expert_no_larger(unreachable):
    # Each of 192 points reaches one probe, and only 40 of them are needed. No point reaches the last 8 probes.
    target = np.r_[np.full(40, 5.0), np.full(152, 0.01), np.full(8, unreachable)][:, None]
    ranking = Ranking.of(LeastSquares(np.eye(200, 192), target, np.zeros((192, 192)), np.zeros((192, 1))), 192)
    assert sufficient_size([ranking]) == 48


def test_random_features_give_the_smooth_kernel():
    case = Case()
    w, rows = case.w | {"step_variance": np.zeros((1, 1))}, case.features()
    features, expected = random_features(w, case.generator, 40_000)(rows), covariance(w, rows, rows)[0]
    np.testing.assert_allclose(features @ features.T, expected, atol=0.03 * expected.diagonal().max())


@given(st.integers(1, 200), st.integers(0, 99))
def test_a_whitener_is_the_inverse_of_the_cholesky_factor(size, seed):
    roots = np.random.default_rng(seed).normal(size=(2, size, size + 5))
    matrices = roots @ roots.mT
    np.testing.assert_allclose(whiteners(matrices) @ np.linalg.cholesky(matrices), [np.eye(size)] * 2, atol=1e-9)
    assert np.isnan(whiteners(-matrices)).any()
