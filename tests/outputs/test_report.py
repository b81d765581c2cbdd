"""report.html in headless Chromium. These skip without one."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium")
    if not path:
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def report(browser, run):
    page, trouble = browser.new_page(viewport={"width": 1280, "height": 1000}, offline=True), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: trouble.append(message.text))
    page.on(
        "request", lambda request: request.url.startswith("file:") or trouble.append(request.url)
    )

    def report(data, **options):
        path = run(data, formats=["report"], **options).path / "report.html"
        assert path.stat().st_size < 10e6
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-group]")
        return page

    yield report
    page.close()
    assert not trouble


def point_at(page, across=0.5):
    """Returns the words under the first plot, with the pointer on its middle line."""
    left, top, width, height = page.evaluate(
        "['left', 'top', 'width', 'height'].map(k => plots[0][k])"
    )
    box = page.locator("canvas").first.bounding_box()
    page.mouse.move(box["x"] + left + across * width, box["y"] + top + height / 2)
    return page.locator("figcaption").first.inner_text()


def value_in(words):
    return float(words.rpartition(": ")[2].split()[0])


def test_a_map_pans_zooms_and_gives_values(report):
    data = {"lon": [180, None, 0], "lat": [0, 0, 0]}
    page = report(data, bandwidth="500km", bounds=[[150, -150], [-20, 20]], size=[301, 201])
    peak = 0.5 / (2 * np.pi * 500**2)
    assert value_in(point_at(page)) == pytest.approx(peak, rel=0.01)
    far = value_in(point_at(page, 0.6))
    point_at(page)
    page.get_by_role("button", name="+").click()
    assert (far / peak) ** 0.25 == pytest.approx(value_in(point_at(page, 0.6)) / peak, rel=0.05)
    point_at(page)
    page.mouse.down()
    point_at(page, 0.7)
    page.mouse.up()
    assert value_in(point_at(page, 0.701)) == pytest.approx(peak, rel=0.01)
    assert "°E" in point_at(page) and "°W" in point_at(page, 0.9)
    assert page.evaluate("report.coast.starts.length") > 10
    for words in (
        "500 km, as given",
        "1 dropped (1 null)",
        "lies outside the grid",
        "bandwidth: 500km",
    ):
        expect(page.locator("body")).to_contain_text(words)


def test_names_stay_text(report, rng):
    name, labels = "</script><img src=x>{{script}}", ["<script>alert(1)</script>", "<!--", None]
    page = report({name: rng.normal(size=300), "g": labels * 100}, bandwidth="cv")
    assert name in page.title() and page.locator("img").count() == 0
    assert set(page.locator("option").all_inner_texts()) == {*labels[:2], "(null)"}
    assert value_in(point_at(page)) > 0.1
    expect(page.locator("#likelihood canvas")).to_be_visible()


def test_three_columns_give_marginals(report, rng):
    page = report({name: rng.normal(size=200) for name in "xyz"})
    assert page.locator("#views canvas").count() == 3 and value_in(point_at(page)) > 0.03


@pytest.mark.parametrize("space", ["line", "tiled map"])
def test_a_thousand_groups(report, rng, space):
    groups = np.arange(1001).repeat(30)[:-1]
    data = {"g": [f"shop {k}" for k in groups]}
    if space == "line":
        page = report(data | {"x": rng.normal(size=len(groups))}, bandwidth="cv")
    else:
        data |= {name: rng.uniform(-9, 9, len(groups)) for name in ("lon", "lat")}
        page = report(data, bandwidth="150km", size=140)
    expect(page.locator("#facts")).to_contain_text("1,001; this page has the 1,000 largest")
    page.get_by_label("Find a group").fill("shop 99")
    assert page.locator("option").count() == 11
    page.get_by_label("Next group").click()
    expect(page.locator("tbody.chosen td").first).to_have_text("shop 990")
    assert value_in(point_at(page)) > 0
