"""Count the small fits with a random slope that a scattered restart beats.

    python benchmarks/restarts.py [--fits 2500] [--method auto] [--restarts 3] [--families gamma]
                                  [--term "ar1(0 + factor(t) | g)"] [--parts "zero = ~ arm"]

`--fits` is for each family. Each data set has 5 to 30 clusters of 2 to 10 rows,
one of five kinds of covariate, SDs from 0 to 2 and any correlation.
A `--term` takes the slope's place, with 3 to 6 periods t, some missing, of 1 to 5 rows each.
`--parts` follow the formula. With `zero`, up to half of a data set's responses are set to 0.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from scipy import special, stats
from threadpoolctl import threadpool_limits

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import oracle_cases

from glmmsim.fitting.engine import Fitter
from glmmsim.fitting.estimators import solve
from glmmsim.fitting.estimators.maximum_likelihood import search
from glmmsim.fitting.methods import FittingRule, Integration, parse_method
from glmmsim.fitting.search.restarts import has_run_away
from glmmsim.model.coding import code_model
from glmmsim.model.families import Support, find_family

BEATEN, SCOUT = 1e-3, "agq:15"
OTHERS = "nbinom1", "truncated_poisson", "truncated_nbinom2", "beta", "beta_binomial"
FAMILIES = (*oracle_cases.FAMILIES, *OTHERS, "ordinal(probit)", "ordinal(cloglog)")


def record_of(family):
    return find_family("binomial", family) if family in oracle_cases.LINKS else find_family(family)


def has_trials(family):
    return record_of(family).support is Support.EVENTS


def respond(rng, family, eta, trials, dispersion):
    if family in oracle_cases.FAMILIES:
        return oracle_cases.respond(rng, family, eta, trials, dispersion)
    mean, cuts = np.exp(eta), [-1.2, 0.0, 1.0]
    shapes = 4 * dispersion * special.expit([eta, -eta])

    def above_zero(counts):
        return np.maximum(counts.isf(rng.uniform(0, counts.sf(0))), 1)

    draw = {
        "nbinom1": lambda: rng.poisson(rng.gamma(mean * dispersion, 1 / dispersion)),
        "truncated_poisson": lambda: above_zero(stats.poisson(mean)),
        "truncated_nbinom2": lambda: above_zero(
            stats.nbinom(dispersion, 1 / (1 + mean / dispersion))
        ),
        "beta": lambda: rng.beta(*shapes).clip(1e-9, 1 - 1e-9),
        "beta_binomial": lambda: rng.binomial(trials, rng.beta(*shapes)),
        "ordinal(probit)": lambda: np.digitize(rng.normal(eta), cuts),
        "ordinal(cloglog)": lambda: np.digitize(eta - rng.gumbel(size=len(eta)), cuts),
    }
    return draw[family]().astype(float)


def draw(rng, family):
    clusters, size = rng.integers(5, 31), rng.integers(3, 9)
    sizes = np.full(clusters, size) if rng.random() < 0.5 else rng.integers(2, size + 3, clusters)
    g = np.repeat(np.arange(clusters), sizes)
    rows = len(g)
    x = [
        rng.normal(size=rows),
        np.arange(rows) - 1.0 * np.searchsorted(g, g),
        rng.lognormal(size=rows),
        rng.normal(size=clusters)[g] + 0.4 * rng.normal(size=rows),
        rng.exponential(size=rows) * (rng.random(rows) < 0.5),
    ][rng.integers(5)]
    halved = 0.5 if record_of(family).link == "log" else 1
    sds, correlation = halved * rng.choice([0, 0.2, 0.5, 1, 2], 2), rng.uniform(-1, 1)
    first, second = rng.normal(size=(2, clusters))[:, g]
    slope = sds[1] * (correlation * first + np.sqrt(1 - correlation**2) * second)
    eta = rng.uniform(-0.5, 1) + 0.3 * (g % 2) + sds[0] * first
    eta += (0.3 * (x - x.mean()) + slope * x) / x.std()
    trials = np.full(rows, rng.choice([1, 1, 8]) if has_trials(family) else 1)
    y = respond(rng, family, eta.clip(-8, 8), trials, rng.choice([1.0, 3.0]))
    return {"y": y, "n": trials, "x": x, "arm": g % 2, "g": g}


def draw_periods(rng, family, periods):
    clusters, size = rng.integers(5, 31), rng.choice([1, 2, 5])
    g, t = np.divmod(np.repeat(np.arange(clusters * periods), size), periods)
    kept = (rng.random((clusters, periods)) > rng.choice([0, 0.3]))[g, t]
    g, t, lags = g[kept], t[kept], np.abs(np.subtract.outer(*[np.arange(periods)] * 2))
    halved = 0.5 if record_of(family).link == "log" else 1
    sds, correlation = halved * rng.choice([0, 0.2, 0.5, 1, 2], 2), rng.uniform(-1, 1)
    effects = rng.multivariate_normal(np.zeros(periods), correlation**lags, clusters)
    x = rng.normal(size=len(g))
    eta = rng.uniform(-0.5, 1) + 0.3 * (g % 2 + x) + sds[0] * effects[g, t]
    eta += rng.integers(2) * sds[1] * rng.normal(size=clusters)[g]
    trials = np.full(len(g), rng.choice([1, 8]) if has_trials(family) else 1)
    y = respond(rng, family, eta.clip(-8, 8), trials, rng.choice([1.0, 3.0]))
    return {"y": y, "n": trials, "x": x, "arm": g % 2, "g": g, "t": t}


def fit_many(family, count, method, rng, term=None, parts=""):
    periods = term and rng.integers(3, 7)
    sets = [draw_periods(rng, family, periods) if term else draw(rng, family) for _ in range(count)]
    if "zero" in parts and has_trials(family):
        sets = [one for one in sets if one["n"][0] > 1]  # Binary outcomes are refused.
    for one in sets if "zero" in parts else ():
        one["y"] *= rng.random(len(one["y"])) >= rng.choice([0, 0.05, 0.2, 0.5])
    columns = {name: np.concatenate([one[name] for one in sets]) for name in sets[0]}
    response = "cbind(y, n - y)" if has_trials(family) else "y"
    formula = f"{response} ~ x + arm + {term or '(x | g)'}; {parts}"
    coding = code_model(formula, record_of(family), columns)
    batch = coding.batch(columns, np.cumsum([0, *(len(one["y"]) for one in sets)]))
    return Fitter(coding.model, batch, FittingRule()).fit(parse_method(method)).parts[0][1]


def gains(solved, restarts, rng):
    """For each fit, how much higher the best restart's maximum is: at a modest SD, and far out.

    A ladder from a wild start can take minutes. So the benchmark restarts on one of its rungs, and
    climbs the ladder from every end that is not plainly lower there than the fit, or the same.
    """
    prepared, block, numbers = solved.prepared, solved.layout.covariances, solved.numbers
    scout = parse_method(SCOUT) if solved.method.integration is Integration.BENCHMARK else None
    level = scout and solve(prepared, scout, numbers, solved.maxima.theta).llf
    best = np.tile(solved.maxima.value, (2, 1))
    for _ in range(restarts):
        start, rows = prepared.start[numbers], np.arange(len(numbers))
        shape = start[:, block].shape
        start[:, block] = rng.normal(size=shape) * np.exp(rng.uniform(-2, 1.3, (shape[0], 1)))
        for term in solved.layout.mapped:
            start[:, term.angle] = rng.uniform(0, np.pi, len(start))
        start[:, block.stop :] += rng.normal(0, 0.7, start[:, block.stop :].shape)
        if scout:
            ends = search(prepared, scout, numbers, start).maxima
            start, gain = ends.theta, ends.value - level
            rows = rows[~(gain < -0.5) & ~(np.abs(gain) < 1e-6)]
        if len(rows):
            found = solve(prepared, solved.method, numbers[rows], start[rows])
            far, rows = has_run_away(solved.layout, found.maxima.theta), rows[found.reached]
            best[far.astype(int), rows] = np.fmax(best[far.astype(int), rows], found.maxima.value)
    return best - solved.maxima.value


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--fits", type=int, default=2500)
    parser.add_argument("--method", default="auto")
    parser.add_argument("--restarts", type=int, default=3)
    parser.add_argument("--term")
    parser.add_argument("--parts", default="")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    arguments = parser.parse_args()
    print(f"{'family':<18}{'maxima':>8}{'singular':>10}{'beaten':>8}{'far out':>9}{'most':>8}")
    with threadpool_limits(1):
        for family in arguments.families:
            rng = np.random.default_rng([arguments.seed, FAMILIES.index(family)])
            solved = fit_many(
                family, arguments.fits, arguments.method, rng, arguments.term, arguments.parts
            )
            found, singular = gains(solved, arguments.restarts, rng), solved.estimates.boundary
            beaten = found > BEATEN
            counts = f"{found.shape[1]:>8}{singular.sum():>10}{beaten.any(axis=0).sum():>8}"
            counts += f"{(beaten[1] & ~beaten[0]).sum():>9}"
            print(f"{family:<18}{counts}{found.max():>8.3f}", flush=True)
