"""A study of each family with each kind of random part."""

from oracle_cases import LINKS

import glmmsim

RANDOM = {
    "intercept": ("(1 | g)", {}),
    "slope": ("(1 + x | g)", {"sd(x|g)": 0.4, "cor(Intercept,x|g)": 0.3}),
    "nested": ("(1 | g) + (1 | inner)", {"sd(Intercept|inner)": 0.5}),
    "crossed": ("(1 | g) + (1 | item)", {"sd(Intercept|item)": 0.5}),
}
OWN_TRUTH = {
    "negative_binomial": {"Intercept": 0.5, "size": 2.0},
    "gamma": {"Intercept": 0.5, "shape": 3.0},
    "gaussian": {"Intercept": 0.5, "sd(residual)": 0.8},
    "ordinal": {"threshold[1|2]": -1.0, "threshold[2|3]": 0.2, "threshold[3|4]": 1.1},
}


def model_of(family, structure):
    model = {"formula": f"y ~ x + {RANDOM[structure][0]}", "family": family}
    return model | {"family": "binomial", "link": family} if family in LINKS else model


def study_of(*choices):
    return glmmsim.Study(**keys_of(*choices))


def keys_of(family, structure, clusters, replicates, method):
    levels = {"g": {"count": clusters}, "inner": {"count": 3, "within": "g"}}
    levels |= {"item": {"count": 5}} if structure == "crossed" else {}
    parents = ["inner", "item"] if structure == "crossed" else "inner"
    truth = {"x": 0.4, "sd(Intercept|g)": 0.7} | RANDOM[structure][1]
    levels["row"] = {"count": 1 if structure == "crossed" else 3, "within": parents}
    return {
        "seed": 1,
        "replicates": replicates,
        "methods": [method],
        "model": model_of(family, structure),
        "levels": levels,
        "variables": {"x": {"per": "row", "normal": {"mean": 0, "sd": 1}}},
        "truth": truth | OWN_TRUTH.get(family, {"Intercept": -0.3}),
    }
