import numpy as np
import pandas as pd
import pytest
from reading.made_files import farms, observe, seen

from glmmsim import GlmmsimError
from glmmsim.reading.files import read_table

FARMS = farms()
GROUPS = [rows for _, rows in FARMS.groupby("farm")]


def summary(rows, statistic, **labels):
    return pd.DataFrame([labels | dict(rows[["weight", "score"]].agg(statistic).round(2))])


def line(text):
    return pd.DataFrame({"farm": [text]})


def each(arrange):
    return [part for rows in GROUPS for part in arrange(rows, rows.farm.iloc[0])]


SUM = summary(FARMS, "sum", farm="Yhteensä")
LAYOUTS = {
    "a sum": [FARMS, SUM],
    "a sum and a source": [FARMS, SUM, line("Source: census of 2019"), line("All weights in kg")],
    "a sum with no label": [FARMS, summary(FARMS, "sum")],
    "a sum with every cell": [FARMS, summary(FARMS, "sum", farm="All (n=60)", feed="both")],
    "a mean": [FARMS, summary(FARMS, "mean", farm="Moyenne")],
    "several statistics": [
        FARMS,
        *(summary(FARMS, s, farm=s) for s in ("count", "min", "max", "mean", "median", "std")),
    ],
    "each feed's mean below": [
        FARMS,
        *(summary(rows, "mean", farm="Keskiarvo", feed=f) for f, rows in FARMS.groupby("feed")),
    ],
    "each farm's sum below, and theirs": [
        FARMS,
        *each(lambda rows, f: [summary(rows, "sum", farm=f, feed="both")]),
        SUM.assign(feed="both"),
    ],
    "a sum at the head": [SUM, FARMS],
    "a sum sorted in": [FARMS[:30], SUM, FARMS[30:]],
    "a sum that is out of date": [FARMS, SUM.assign(weight=SUM.weight + 55, score=SUM.score + 9)],
    "subtotals": [*each(lambda rows, f: (rows, summary(rows, "sum", farm=f"{f} Summe"))), SUM],
    "subtotals above": each(lambda rows, f: (summary(rows, "sum", farm=f"All of {f}"), rows)),
    "subtotals within": each(lambda rows, f: (rows, summary(rows, "sum", farm=f, feed="all"))),
    "groups' means": each(lambda rows, f: (rows, summary(rows, "mean", farm=f))),
    "groups' sums and means": each(
        lambda rows, f: (rows, summary(rows, "sum", farm=f), summary(rows, "mean", farm=f))
    ),
}


@pytest.fixture
def saved(tmp_path):
    def save(*parts, **how):
        table = pd.concat(parts)
        table[sorted(table)].to_csv(tmp_path / "data.csv", index=False, **how)
        return tmp_path / "data.csv"

    return save


@pytest.mark.parametrize("layout", LAYOUTS)
def test_summaries_are_known_by_their_arithmetic(saved, layout):
    path = saved(*LAYOUTS[layout])
    assert seen(path) == seen(FARMS)
    assert (observe(path).dropped, "Left out" in observe(path).notes[0]) == (0, True)


def test_totals_with_decimal_commas_and_in_a_workbook(saved, tmp_path):
    assert seen(saved(*LAYOUTS["subtotals"], sep=";", decimal=",")) == seen(FARMS)
    pd.concat(LAYOUTS["subtotals"]).to_excel(tmp_path / "data.xlsx", index=False)
    assert seen(tmp_path / "data.xlsx") == seen(FARMS)


def test_subtotals_of_single_rows_and_of_two_levels(saved):
    groups = [rows[: 1 if at % 4 == 1 else 6] for at, rows in enumerate(GROUPS)]
    parts = []
    for region, members in (("East", groups[:5]), ("West", groups[5:])):
        for rows in members:
            total = summary(rows, "sum", farm=f"{rows.farm.iloc[0]} total", region=region)
            parts += [rows.assign(region=region), total]
        parts.append(summary(pd.concat(members), "sum", region=f"{region} total"))
    assert seen(saved(*parts)) == seen(pd.concat(groups))


@pytest.mark.parametrize("counts_the_code", [True, False])
def test_a_sum_may_count_a_code_for_missing_or_not(saved, counts_the_code):
    gappy = FARMS.assign(weight=FARMS.weight.mask(FARMS.index < 9))
    coded = gappy.fillna(-999)
    total = summary(coded if counts_the_code else gappy, "sum", farm="Summa")
    assert seen(saved(coded, total), missing=-999) == seen(gappy)


def test_a_doubtful_row_is_asked_about(saved):
    table = FARMS.assign(weight=np.tile([1, 2, 3], 20))
    path = saved(table, summary(table, "mean", farm="Reserve", feed="hay"))
    with pytest.raises(GlmmsimError, match=r'row 62 may be totals.* totals="drop"'):
        observe(path)
    assert (observe(path, totals="drop").rows, observe(path, totals="keep").rows) == (60, 61)


def test_small_counts_that_add_up_by_chance_are_data(saved):
    rng = np.random.default_rng(2)
    for _ in range(60):
        sizes = [*rng.integers(2, 5, 8), 1]
        farm = np.repeat(np.arange(9), sizes)
        counts = rng.poisson(0.15, (2, len(farm)))
        counts[:, -1] = counts[:, :-1].sum(axis=1).clip(max=counts.max(axis=1))
        table = pd.DataFrame({"farm": [f"F{f}" for f in farm], "x": counts[0], "y": counts[1]})
        assert len(read_table(saved(table))) == len(table)


def test_a_design_that_adds_up_is_data(saved):
    visits = pd.DataFrame({"visit": ["first", "second", "last"] * 40, "week": [1, 2, 3] * 40})
    visits = visits.assign(subject=np.arange(120) // 3, dose=[5, 10, 15] * 20 + [10, 20, 30] * 20)
    cured = np.random.default_rng(3).random(120) < 0.04
    assert len(read_table(saved(visits))) == 120
    for outcome in (cured.astype(int), np.where(cured, "yes", "no")):
        assert len(read_table(saved(visits.assign(cured=outcome)))) == 120


def test_a_total_of_money_and_a_source_with_a_year(tmp_path):
    rows = [f"{farm},${score:.2f}" for farm, score in zip(FARMS.farm, FARMS.weight, strict=True)]
    lines = ["farm,weight", *rows, f"Celkem,${FARMS.weight.sum():.2f}", "Source: Novak, 2019"]
    (tmp_path / "data.csv").write_text("\n".join(lines))
    formula = "weight ~ (1 | farm)"
    assert seen(tmp_path / "data.csv", formula) == seen(FARMS, formula)


def test_a_last_row_with_only_an_id_is_no_footnote(saved):
    observed = observe(saved(FARMS, line("F10")))
    assert (observed.dropped, observed.notes) == (1, ())


def test_the_word_total_in_an_unused_column_is_a_value(saved):
    assert seen(saved(FARMS.assign(shearing=["partial"] * 59 + ["total"]))) == seen(FARMS)
