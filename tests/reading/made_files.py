"""A clean table for tests of the reader, and what a model sees of any file."""

import numpy as np
import pandas as pd

from glmmsim.model.families import find_family
from glmmsim.reading.observed import prepare_data

FORMULA = "score ~ weight + (1 | farm)"


def farms():
    rng = np.random.default_rng(5)
    farm = np.repeat(np.arange(10), 6)
    weight = rng.normal(60, 8, 60).round(1)
    score = (3 + 0.1 * weight + rng.normal(size=10)[farm] + rng.normal(size=60)).round(2)
    feed = np.array(["hay", "grain"] * 30)
    names = [f"F{number}" for number in farm]
    return pd.DataFrame({"farm": names, "feed": feed, "weight": weight, "score": score})


def observe(data, formula=FORMULA, family="gaussian", **options):
    return prepare_data(formula, data, find_family(family), **options)


def seen(data, formula=FORMULA, **options):
    """The parameters' names, and the arrays that are fitted."""
    observed = observe(data, formula, **options)
    batch = observed.batch
    arrays = (batch.response, batch.fixed, batch.groups)
    return observed.coding.model.fixed, *(array.tolist() for array in arrays)
