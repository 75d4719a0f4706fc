"""Data for any family and random part, drawn without the package's own generator."""

import numpy as np
import pandas as pd
from scipy import stats

FAMILIES = [
    ("binomial", "logit"),
    ("binomial", "probit"),
    ("binomial", "cloglog"),
    ("poisson", "log"),
    ("negative_binomial", "log"),
    ("gaussian", "identity"),
    ("gamma", "log"),
    ("ordinal", "logit"),
]
INVERSE_LINKS = {
    "logit": stats.logistic.cdf,
    "probit": stats.norm.cdf,
    "cloglog": stats.gumbel_l.cdf,
    "log": np.exp,
    "identity": lambda eta: eta,
}


def clustered(family="binomial", link=None, clusters=30, size=12, sd=0.8, others=0.0, seed=1):
    """`others` is the SD of `sub` within `g`, of `item` across it, and of the slope of `x`."""
    link = link or next(own for name, own in FAMILIES if name == family)
    random, rows = np.random.default_rng(seed), clusters * size
    g, position = np.divmod(np.arange(rows), size)
    sub, item, x = 3 * g + position % 3, position // 2, random.normal(size=rows)
    arm = g % 2
    eta = 0.2 + 0.5 * x - 0.4 * arm + random.normal(0, sd, clusters)[g]
    for codes, column in ((sub, 1), (item, 1), (g, x)):
        eta += column * random.normal(0, others, codes.max() + 1)[codes]
    mean = INVERSE_LINKS[link](eta)
    y = {
        "binomial": lambda: random.binomial(1, mean),
        "poisson": lambda: random.poisson(mean),
        "negative_binomial": lambda: random.poisson(random.gamma(2.0, mean / 2.0)),
        "gaussian": lambda: 100 + 7 * (mean + random.normal(size=rows)),
        "gamma": lambda: random.gamma(3.0, mean / 3.0),
        "ordinal": lambda: 1 + np.digitize(eta + random.logistic(size=rows), [-1, 0, 1.5]),
    }[family]()
    return pd.DataFrame({"y": y, "x": x, "arm": arm, "g": g + 1, "sub": sub + 1, "item": item + 1})
