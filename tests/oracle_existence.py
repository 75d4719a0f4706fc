"""Whether a likelihood has a maximum, by linear programming and by its limit at an infinite SD."""

from dataclasses import replace

import numpy as np
import oracle
from scipy import linalg, optimize, special


def one_sided_rows(data):
    """(rows, signs, columns): the likelihood of a row rises with sign × columns′coefficients.

    A row that appears with both signs has its maximum at a finite predictor. An ordinal row stands
    at the thresholds on both sides of it.
    """
    y = data.y.astype(int)
    if data.family == "poisson" or data.family == "negative_binomial":
        up, down = np.flatnonzero(y > 0), np.arange(len(y))
    else:
        top = y.max() if data.family == "ordinal" else data.trials
        up, down = np.flatnonzero(y > 0), np.flatnonzero(y < top)
    rows, signs = np.r_[up, down], np.r_[np.ones(len(up)), -np.ones(len(down))]
    columns = data.fixed[rows]
    if data.family == "ordinal":
        columns = np.hstack([columns, -np.eye(y.max())[np.r_[y[up] - 1, y[down]]]])
    return rows, signs, columns


def escaping(signs, columns, reach=1e6):
    """The rows whose likelihood one direction raises for ever, while it lowers that of none."""
    basis, sizes, _ = np.linalg.svd(columns / np.abs(columns).max(axis=0).clip(1e-300), False)
    rising = signs[:, None] * basis[:, sizes > 1e-10 * sizes[0]]
    count, size = rising.shape
    found = optimize.linprog(
        np.r_[np.zeros(size), -np.ones(count)],
        np.hstack([-rising, np.eye(count)]),
        np.zeros(count),
        bounds=[(-reach, reach)] * size + [(0, 1)] * count,
    )
    if not found.success and reach > 1:  # HiGHS now and then fails on bounds this wide.
        return escaping(signs, columns, reach / 10)
    return found.x[size:] > 0.5


def is_aliased(data):
    columns = one_sided_rows(data)[2] if data.family == "ordinal" else data.fixed
    scaled = columns / np.abs(columns).max(axis=0).clip(1e-300)
    return np.linalg.matrix_rank(scaled, 1e-9) < columns.shape[1]


def is_separated(data):
    return data.family not in ("gaussian", "gamma") and escaping(*one_sided_rows(data)[1:]).any()


def variance_can_grow(data):
    """Whether some effects move only rows that they and the coefficients can predict exactly."""
    rows, signs, columns = one_sided_rows(data)
    loads = [
        linalg.orth(t.effects / np.abs(t.effects).max(axis=0).clip(1e-300)) for t in data.terms
    ]
    while count := sum(z.shape[1] for z in loads):
        effects = oracle.side_by_side(data, loads)
        held = rows[~escaping(signs, np.hstack([columns, effects[rows]]))]
        spectra = [np.linalg.eigh(z[held].T @ z[held]) for z in loads]
        loads = [
            z @ axes[:, sizes < 1e-14] for z, (sizes, axes) in zip(loads, spectra, strict=True)
        ]
        loads = [z * (np.abs(z) > 1e-9) for z in loads]
        if sum(z.shape[1] for z in loads) == count:
            return True
    return False


def variances_are_aliased(data, restricted=False):
    """Whether the derivatives of the predictor's covariance matrix are linearly dependent.

    One trial shows no variance of its own. REML sees only what the fixed effects leave.
    """
    pieces = [np.eye(len(data.y))] if data.family == "gaussian" else []
    for term in data.terms:
        z = np.linalg.qr(term.effects)[0] if term.correlated else term.effects
        together = term.groups[:, None] == term.groups
        for a, b in zip(*np.triu_indices(z.shape[1]), strict=True):
            if a == b or term.correlated:
                pieces.append(together * (np.outer(z[:, a], z[:, b]) + np.outer(z[:, b], z[:, a])))
    pieces = np.array(pieces).reshape(-1, len(data.y), len(data.y))
    pieces /= np.abs(pieces).max(axis=(1, 2), keepdims=True).clip(1e-300)
    if data.family in ("logit", "probit", "cloglog", "ordinal"):
        pieces *= 1 - np.diag(data.trials == 1)
    if restricted:
        rest = np.linalg.svd(data.fixed)[0][:, data.fixed.shape[1] :]
        pieces = rest.T @ pieces @ rest
    return np.linalg.matrix_rank(pieces.reshape(len(pieces), -1), 1e-7) < len(pieces)


def effects_fit_exactly(data):
    """Whether the fixed and random effects can leave no residual, in the linear predictor."""
    effects = oracle.side_by_side(data, [term.effects for term in data.terms])
    columns = np.hstack([data.fixed, effects])
    columns /= np.abs(columns).max(axis=0).clip(1e-300)
    target = (np.log(data.y) if data.family == "gamma" else data.y) - data.offset
    return np.allclose(columns @ np.linalg.lstsq(columns, target)[0], target, rtol=0, atol=1e-8)


def limit_at_infinite_sd(data):
    """The most that a random intercept's likelihood tends to as σ grows and β/σ settles.

    Given its effect, each cluster's outcomes become certain. So it has the chance that a standard
    normal falls between its highest predictor with no event and its lowest with one.
    """
    rows, signs, columns = one_sided_rows(data)
    groups, count = data.terms[0].groups[rows], data.terms[0].groups.max() + 1
    if not escaping(signs, np.hstack([columns, np.eye(count)[groups]])).all():
        return -np.inf
    basis = np.linalg.qr(columns)[0] * np.sqrt(len(rows))
    size = basis.shape[1]
    # The unknowns are β/σ, then each cluster's upper ends, then its lower ends.
    ends = np.eye(2 * count)[groups + count * (signs < 0)]
    limits = optimize.LinearConstraint(signs[:, None] * np.hstack([basis, -ends]), 0)
    gaps = np.hstack([np.zeros((count, size)), np.eye(count), -np.eye(count)])
    start = optimize.linprog(
        np.zeros(gaps.shape[1]), -np.vstack([limits.A, gaps]),
        np.r_[np.zeros(len(rows)), -np.ones(count)], bounds=(None, None),
    ).x  # fmt: skip

    def loss(point):
        upper, lower = point[size:].reshape(2, count)
        chance = np.maximum(special.ndtr(upper) - special.ndtr(lower), 1e-100)
        density = np.exp(-(point[size:] ** 2) / 2) / np.sqrt(2 * np.pi)
        return -np.log(chance).sum(), np.r_[np.zeros(size), density / np.r_[-chance, chance]]

    apart, options = optimize.LinearConstraint(gaps, 1e-9), {"ftol": 1e-12, "maxiter": 500}
    found = optimize.minimize(
        loss, start / np.abs(start).max(), jac=True, method="SLSQP",
        constraints=[limits, apart], options=options,
    )  # fmt: skip
    return -found.fun


def limit_with_two_effects(data, params):
    """The same for one term of two effects in binary data, as far as a search from `params` finds.

    A cluster then has the chance of a polygon, which is summed along rays from the origin.
    """
    (term,) = data.terms
    angles = (np.arange(400) + 0.5) * 2 * np.pi / 400
    rays, signs = np.array([np.cos(angles), np.sin(angles)]), np.where(data.y > 0, 1.0, -1.0)
    firsts, size = np.flatnonzero(np.r_[1, np.diff(term.groups)]), data.fixed.shape[1]
    scales = np.sqrt((term.effects**2).mean(axis=0))
    correlated = len(params) == size + 3

    def loss(point):
        root = np.array([[point[size], 0], [point[-1] * correlated, point[size + 1]]])
        rates = signs[:, None] * (term.effects / scales @ root @ rays)
        meets = -(signs * (data.fixed @ (point[:size] / units)))[:, None] / (rates + 1e-300)
        low = np.maximum.reduceat(np.where(rates >= 0, meets, 0).clip(0, 40), firsts)
        high = np.minimum.reduceat(np.where(rates < 0, meets, 40).clip(0, 40), firsts)
        chance = (np.exp(-(low**2) / 2) - np.exp(-(high**2) / 2)).clip(0).mean(axis=1)
        return -np.log(chance + 1e-30).sum()

    params, units = np.nan_to_num(np.asarray(params)), np.sqrt((data.fixed**2).mean(axis=0))
    first, second = params[size : size + 2] * scales
    cor, best = params[-1] * correlated, np.inf
    for widening in (0.1, 0.5):
        spread = np.hypot(first, second) + 1e-3
        diagonal = np.array([first, second * np.sqrt(1 - cor**2)]) + widening * spread
        point = np.r_[params[:size] * units, diagonal, second * cor] / (spread + 1)
        for _ in range(2):
            options = {"maxfev": 350, "adaptive": True}
            found = optimize.minimize(loss, point, method="Nelder-Mead", options=options)
            point, best = found.x, min(best, found.fun)
    return -best


def glm_maximum(data):
    """The highest log likelihood with every SD at 0."""
    plain = replace(data, fixed=np.linalg.qr(data.fixed)[0], terms=())
    thresholds = np.arange(data.y.max() if data.family == "ordinal" else 0)
    size = plain.fixed.shape[1]

    def loss(point):
        return -oracle.laplace(plain, np.r_[point[:size], np.sort(point[size:])])

    with np.errstate(all="ignore"):
        return -optimize.minimize(loss, np.r_[np.zeros(size), thresholds]).fun
