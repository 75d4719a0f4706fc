"""The pages as Chromium lays them out, at the widths of a laptop and a phone."""

import shutil

import numpy as np
import pytest
from made_data import clustered
from made_records import integration_study, method, study, unbiased

import glmmsim
from glmmsim.analysis.summary import summarise
from glmmsim.model.parameters import Kind
from glmmsim.report.study.page import page_html

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on PATH")
playwright = pytest.importorskip("playwright.sync_api")

SCRIPT = "<script>alert(1)</script> 5% of $x_1$"
FAULTS = """() => {
  document.querySelectorAll("details").forEach(one => { one.open = true; });
  const faults = [], box = one => one.getBoundingClientRect();
  const inside = (a, b) => a.left >= b.left - 1 && a.right <= b.right + 1
    && a.top >= b.top - 1 && a.bottom <= b.bottom + 1;
  const overlap = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
    && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 2;
  for (const one of [document.documentElement, ...document.querySelectorAll(".scroll")])
    if (one.scrollWidth > one.clientWidth) faults.push("too wide: " + one.innerText.slice(0, 80));
  for (const svg of document.querySelectorAll("svg")) {
    const texts = [...svg.querySelectorAll("text")];
    texts.forEach((text, at) => {
      if (!inside(box(text), box(svg))) faults.push("cut off: " + text.textContent);
      for (const other of texts.slice(0, at))
        if (overlap(box(text), box(other)))
          faults.push(`overlap: ${text.textContent} and ${other.textContent}`);
    });
  }
  return faults;
}"""


def grid():
    settings = [
        {"levels.cluster.count": count, "levels.visit.count": size, "truth.sd(Intercept|g)": sd}
        for count in (10, 20, 50, 100)
        for size in (2, 4, 10)
        for sd in (0.25, 0.5, 1.0, 2.0)
    ]
    scenarios = [integration_study(50, 0.01 * at, seed=at).scenario(1).methods for at in range(48)]
    return study(*scenarios, varied=settings)


def many_failures():
    features = {"events": np.arange(200.0)}
    return integration_study(200, 0.3, failed=range(150), features=features)


def one_method():
    estimates = np.abs(unbiased(200, truth=0.2))
    return study([method("laplace", estimates, truth=0.2, kind=Kind.SD, boundary=range(60))])


def awkward_names():
    exact, long = unbiased(100), "a_very_long_name_" * 5
    methods = [
        method("laplace", exact - 0.1, name=SCRIPT, parameter=SCRIPT),
        method("gh:5", exact + 0.01, name=long, parameter=SCRIPT, failed=[1]),
        method("benchmark", exact, name="=1+1", parameter=SCRIPT),
    ]
    return study(methods, methods, title=SCRIPT, varied=[{SCRIPT: SCRIPT}, {SCRIPT: long}])


@pytest.fixture(scope="module")
def browser():
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=quiet)


@pytest.mark.parametrize(
    "make", [lambda: integration_study(500, 0.4), grid, many_failures, one_method, awkward_names]
)
def test_nothing_overlaps_is_cut_off_or_is_fetched(make, browser, tmp_path):
    source, path = make(), tmp_path / "report.html"
    path.write_text(page_html(summarise(source)), encoding="utf-8")
    page, requests, messages = browser.new_context(offline=True).new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: messages.append(message.text))
    page.goto(path.as_uri())
    for width in (1280, 375):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(FAULTS) == []
    assert requests == [path.as_uri()]
    assert messages == []
    assert page.locator("h1").inner_text() == page.title() == source.info.title
    assert page.locator("script").count() == 0
    assert page.locator("svg").count() >= 3
    if make is awkward_names:
        assert SCRIPT in page.locator("svg text").all_text_contents()


def test_a_checks_page_holds_together_and_keeps_labels_as_text(browser, tmp_path):
    data = clustered("poisson", sd=0.4)
    data.loc[data.g == 17, "y"] += 25
    data["g"] = data.g.astype(str).replace("17", SCRIPT)
    checked = glmmsim.fit("y ~ x + arm + (1 | g)", data, "poisson").check(50, 1, 1, False)
    page = browser.new_context(offline=True).new_page()
    page.goto(checked.report(tmp_path / "report.html").as_uri())
    for width in (1280, 375):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(FAULTS) == []
    assert page.locator("script").count() == 0
    assert f"The fit depends on g = {SCRIPT}." in page.locator("strong").all_text_contents()
