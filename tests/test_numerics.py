"""What a value of `numerics` promises: the same draws, and the same fits within their tolerance.

If a change must move them, raise NUMERICS and run `python tests/test_numerics.py`. That pins the
new digests, and never alters those of a value that is pinned already.
"""

import json
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from made_models import RANDOM, keys_of
from oracle_cases import FAMILIES

import glmmsim
from glmmsim.running.versions import NUMERICS
from glmmsim.templates import NAMES, template_text

PINS = Path(__file__).with_name("numerics.json")
CASES = [*NAMES, *(f"{family} {part}" for family in FAMILIES for part in RANDOM)]
# Another processor rounds otherwise, so a digest is a weighted sum rather than a hash.
TOLERANCES = {"draws": 1e-10, "llf": 1e-8, "estimate": 1e-5, "se": 1e-3, "df": 1e-3}


def study_of(case):
    if case in NAMES:
        return glmmsim.Study(**tomllib.loads(template_text(case)) | {"replicates": 2})
    keys = keys_of(*case.split(), 20, 2, "auto") | {"inference": "t"}
    return glmmsim.Study(**keys | {"methods": ["auto", "laplace"]})


def digest(values):
    values = np.abs(np.nan_to_num(np.asarray(values, dtype=float), posinf=0, neginf=0)).ravel()
    return float(np.sqrt(np.arange(1, len(values) + 1)) @ values)


def digests(case):
    study = study_of(case)
    frame, results = study.dataset(2), study.run(jobs=1, progress=False)
    codes = [
        column.cat.codes if isinstance(column.dtype, pd.CategoricalDtype) else column
        for _, column in sorted(frame.items())
    ]
    found = {"draws": digest(codes), "llf": digest(results.fits.llf)}
    found |= {name: digest(results.estimates[name]) for name in ("estimate", "se", "df")}
    return {name: float(f"{value:.12g}") for name, value in found.items()}


@pytest.mark.parametrize("case", CASES)
def test_draws_and_fits_are_those_of_this_value_of_numerics(case):
    pins = json.loads(PINS.read_text("utf-8"))
    assert pins["numerics"] == NUMERICS and case in pins["digests"], __doc__
    for name, value in digests(case).items():
        assert value == pytest.approx(pins["digests"][case][name], rel=TOLERANCES[name]), name


if __name__ == "__main__":
    old = json.loads(PINS.read_text("utf-8")) if PINS.exists() else {"numerics": None}
    kept = old["digests"] if old["numerics"] == NUMERICS else {}
    lines = [f"{json.dumps(case)}: {json.dumps(kept.get(case) or digests(case))}" for case in CASES]
    text = ",\n".join(lines)
    PINS.write_text(f'{{"numerics": {NUMERICS}, "digests": {{\n{text}\n}}}}\n', "utf-8")
