"""Mixed-model likelihoods straight from their definitions, sharing no code with glmmsim.

Parameters come as users read them: fixed effects, each term's SDs and then its correlations, the
dispersion, and the thresholds. Rows are neither collapsed nor standardised.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import linalg, optimize, special


@dataclass(frozen=True)
class Term:
    groups: np.ndarray
    """Codes from 0, without gaps."""
    effects: np.ndarray
    correlated: bool = True


@dataclass(frozen=True)
class Data:
    family: str
    """A binomial family goes by its link."""
    y: np.ndarray
    trials: np.ndarray
    offset: np.ndarray
    fixed: np.ndarray
    terms: tuple[Term, ...]


def log_chances(link, eta):
    """(log p, d/dη, d²/dη²) for an event, and the same for no event."""
    if link == "logit":
        p, q = special.expit(eta), special.expit(-eta)
        return (special.log_expit(eta), q, -p * q), (special.log_expit(-eta), -p, -p * q)
    if link == "probit":
        up, down = (np.sqrt(2 / np.pi) / special.erfcx(-s * eta / np.sqrt(2)) for s in (1, -1))
        event = special.log_ndtr(eta), up, -up * (up + eta)
        return event, (special.log_ndtr(-eta), -down, -down * (down - eta))
    hazard = np.exp(np.minimum(eta, 600))
    slope = 1 / special.exprel(hazard)
    log_p = np.where(eta < -40, eta, np.log(-np.expm1(-hazard)))
    return (log_p, slope, slope * (1 - hazard - slope)), (-hazard, -hazard, -hazard)


@np.errstate(all="ignore")
def log_density(family, y, trials, eta, extra):
    """log f(y | η) and its first two derivatives. `extra` is the dispersion or the thresholds."""
    if family in ("logit", "probit", "cloglog"):
        sides = zip(*log_chances(family, eta), strict=True)
        value, first, second = (y * event + (trials - y) * none for event, none in sides)
        return value - np.log1p(trials) - special.betaln(y + 1, trials - y + 1), first, second
    if family == "ordinal":
        cuts = np.r_[-np.inf, extra, np.inf]
        low, high = cuts[y.astype(int)] - eta, cuts[y.astype(int) + 1] - eta
        # F(high) − F(low) is taken in whichever tail keeps its digits.
        flip = low + high > 0
        small, large = (
            special.log_expit(np.where(flip, -a, b)) for a, b in [(high, low), (low, high)]
        )
        below, above = special.expit(low), special.expit(high)
        second = -below * (1 - below) - above * (1 - above)
        return large + np.log(-np.expm1(small - large)), below + above - 1, second
    if family == "gaussian":
        z = (y - eta) / extra[0]
        return (
            -z * z / 2 - np.log(2 * np.pi * extra[0] ** 2) / 2,
            z / extra[0],
            0 * z - extra[0] ** -2,
        )
    mean = np.exp(np.clip(eta, -600, 600))
    if family == "gamma":
        ratio = extra[0] * y / mean
        value = (
            extra[0] * (np.log(extra[0] * y) - eta) - ratio - np.log(y) - special.gammaln(extra[0])
        )
        return value, ratio - extra[0], -ratio
    if family == "poisson" or np.isinf(extra[0]):
        return y * eta - mean - special.gammaln(y + 1), y - mean, -mean
    (event, none), size = log_chances("logit", eta - np.log(extra[0])), extra[0]
    value, first, second = (y * a + size * b for a, b in zip(event, none, strict=True))
    return value - np.log(y + size) - special.betaln(size, y + 1), first, second


def lower_root(sds, correlations):
    """Λ, lower triangular with ΛΛ′ = Σ, for a singular Σ too."""
    size = len(sds)
    rest, root = np.eye(size), np.zeros((size, size))
    if len(correlations):
        rest[np.triu_indices(size, 1)] = np.nan_to_num(correlations)
        rest += np.triu(rest, 1).T
    for c in range(size):
        if rest[c, c] > 1e-15:
            root[c:, c] = rest[c:, c] / np.sqrt(rest[c, c])
            rest -= np.outer(root[:, c], root[:, c])
    return sds[:, None] * root


def split(data, params):
    """The fixed predictor, each term's loads ZΛ, and the dispersion or thresholds."""
    beta, rest = np.split(np.asarray(params, dtype=float), [data.fixed.shape[1]])
    loads = []
    for term in data.terms:
        size = term.effects.shape[1]
        pairs = size * (size - 1) // 2 if term.correlated else 0
        sds, correlations, rest = np.split(rest, [size, size + pairs])
        loads.append(term.effects @ lower_root(sds, correlations))
    return data.offset + data.fixed @ beta, loads, rest


def side_by_side(data, columns):
    """One matrix with each term's `columns` repeated for each of its clusters."""
    blocks = [
        (np.eye(term.groups.max() + 1)[term.groups][:, :, None] * own[:, None]).reshape(
            len(own), -1
        )
        for term, own in zip(data.terms, columns, strict=True)
    ]
    return np.hstack([np.empty((len(data.y), 0)), *blocks])


class Clusters:
    """h(u) = Σⱼ log f(yⱼ | ηⱼ + aⱼ′u) − u′u/2 for each cluster, padded to one length."""

    def __init__(self, data, groups, eta, loads, extra):
        sizes = np.bincount(groups)
        self.real = np.arange(sizes.max()) < sizes[:, None]
        rows = np.zeros(self.real.shape, dtype=int)
        rows[self.real] = np.argsort(groups, kind="stable")
        self.family, self.extra, self.size = data.family, extra, loads.shape[1]
        self.y, self.trials = data.y[rows], data.trials[rows]
        self.eta, self.loads = eta[rows], loads[rows]

    def terms(self, u):
        eta = self.eta + (self.loads @ u[..., None])[..., 0]
        parts = log_density(self.family, self.y, self.trials, eta, self.extra)
        return [np.where(self.real, part, 0.0) for part in parts]

    def height(self, u):
        return self.terms(u)[0].sum(axis=-1) - (u * u).sum(axis=-1) / 2

    @np.errstate(all="ignore")
    def mode(self):
        """û and H = −h″(û), by Newton's method with step halving."""
        u, settled = np.zeros((len(self.y), self.size)), 0
        for _ in range(1000):
            value, first, second = self.terms(u)
            slope = (self.loads * first[..., None]).sum(axis=1) - u
            curvature = np.eye(self.size) - self.loads.mT @ (self.loads * second[..., None])
            if settled == 2:
                break
            step = np.linalg.solve(curvature, slope[..., None])[..., 0]
            far = (step * slope).sum(axis=1) > 1e-4
            settled += np.abs(self.loads @ step[..., None]).max() < 1e-5
            height = value.sum(axis=1) - (u * u).sum(axis=1) / 2
            for _ in range(60 * far.any()):
                if not (worse := far & ~(self.height(u + step) >= height)).any():
                    break
                step[worse] /= 2
            u = u + step
        return u, curvature

    def integrals(self, grid, adaptive):
        """Each cluster's log likelihood on the product of a grid of (z, log w)."""
        z, log_weights = (np.array(list(product(part, repeat=self.size))) for part in grid)
        u, spread = np.zeros((len(self.y), self.size)), np.eye(self.size)
        if adaptive:
            u, curvature = self.mode()
            spread = np.linalg.inv(np.linalg.cholesky(curvature)).mT
        pieces = np.array_split(z, 1 + len(z) * self.y.size // 200_000)
        heights = [self.height(u + (spread @ own[:, None, :, None])[..., 0]) for own in pieces]
        terms = np.concatenate(heights) + (log_weights + z * z / 2).sum(axis=1)[:, None]
        return np.logaddexp.reduce(terms) + np.linalg.slogdet(spread)[1]


def hermite(nodes):
    z, weights = special.roots_hermitenorm(nodes)
    return z[weights > 0], np.log(weights[weights > 0] / np.sqrt(2 * np.pi))


def trapezoid(points, reach):
    z, step = np.linspace(-reach, reach, points, retstep=True)
    return z, np.log(step / np.sqrt(2 * np.pi)) - z * z / 2


def laplace(data, params):
    """The joint Laplace approximation over all effects at once."""
    eta, loads, extra = split(data, params)
    if not loads:
        return log_density(data.family, data.y, data.trials, eta, extra)[0].sum()
    whole = Clusters(data, np.zeros(len(eta), int), eta, side_by_side(data, loads), extra)
    u, curvature = whole.mode()
    return whole.height(u)[0] - np.linalg.slogdet(curvature[0])[1] / 2


def quadrature(data, params, grid, adaptive):
    """For one term, or two intercepts of which the second lies within the first."""
    eta, loads, extra = split(data, params)
    if len(loads) == 1:
        clusters = Clusters(data, data.terms[0].groups, eta, loads[0], extra)
        return clusters.integrals(grid, adaptive).sum()
    parents, children = (term.groups for term in data.terms)
    count = parents.max() + 1
    centre, spread = np.zeros(count), np.ones(count)
    if adaptive:  # The parents' margin of the joint Laplace approximation.
        whole = Clusters(data, np.zeros(len(eta), int), eta, side_by_side(data, loads), extra)
        u, curvature = whole.mode()
        centre, spread = u[0, :count], np.sqrt(np.diag(np.linalg.inv(curvature[0]))[:count])
    parent_of = parents[np.unique(children, return_index=True)[1]]
    terms = []
    for z, log_weight in zip(*grid, strict=True):
        v = centre + spread * z
        inner = Clusters(data, children, eta + loads[0][:, 0] * v[parents], loads[1], extra)
        given = np.bincount(parent_of, inner.integrals(grid, adaptive))
        terms.append(given - v * v / 2 + z * z / 2 + log_weight)
    return (np.logaddexp.reduce(terms) + np.log(spread)).sum()


def gaussian(data, params, restricted=False):
    """The multivariate normal density. REML adds −½ log|X′V⁻¹X/2π|."""
    eta, loads, extra = split(data, params)
    spread, rows = side_by_side(data, loads), len(eta)
    root = linalg.qr(np.vstack([spread.T, extra[0] * np.eye(rows)]), mode="r")[0][:rows]
    white = linalg.solve_triangular(root, np.column_stack([data.fixed, data.y - eta]), trans="T")
    value = (
        -(white[:, -1] ** 2).sum() / 2 - np.log(np.abs(np.diag(root)) * np.sqrt(2 * np.pi)).sum()
    )
    if restricted:
        diagonal = np.diag(np.linalg.qr(white[:, :-1], mode="r"))
        value -= np.log(np.abs(diagonal) / np.sqrt(2 * np.pi)).sum()
    return value


def log_likelihood(data, params, method):
    """The objective of `laplace`, `gh:K`, `agq:K` or `reml`."""
    name, _, nodes = method.partition(":")
    if data.family == "gaussian":
        return gaussian(data, params, name == "reml")
    if name == "laplace" or not data.terms:
        return laplace(data, params)
    return quadrature(data, params, hermite(int(nodes)), name == "agq")


def brute_force(data, params, points, reach=8.0):
    """The true likelihood, by the trapezoid rule on a fixed grid of `points` in each dimension."""
    return quadrature(data, params, trapezoid(points, reach), adaptive=False)


def gradient(function, point, step=1e-5):
    moves = np.diag(np.broadcast_to(step, len(point)))
    return np.array([(function(point + h) - function(point - h)) / (2 * h.sum()) for h in moves])


def hessian(function, point, step=1e-3):
    moves = np.diag(np.broadcast_to(step, len(point)))
    result = np.empty(moves.shape)
    for a, b in zip(*np.triu_indices(len(point)), strict=True):
        corners = [
            s * t * function(point + s * moves[a] + t * moves[b])
            for s, t in product([1, -1], repeat=2)
        ]
        result[a, b] = result[b, a] = sum(corners) / (4 * moves[a, a] * moves[b, b])
    return result


def held_maximum(function, start, scale, held, bounds):
    """The maximum of `function` with the parameters in `held`, a dict by position, kept fixed."""
    point, free = np.array(start), [a for a in range(len(start)) if a not in held]
    point[list(held)] = list(held.values())

    def loss(scaled):
        point[free] = scaled * scale[free]
        return -function(point)

    limits = np.array(bounds)[free] / scale[free, None]
    options = {"ftol": 1e-13, "gtol": 1e-5, "eps": 1e-7}
    return -optimize.minimize(loss, point[free] / scale[free], bounds=limits, options=options).fun
