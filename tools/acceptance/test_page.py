"""The HTML report in Chromium, and the stored results that it is drawn from."""

import itertools
import json
import subprocess

import pytest
from playwright.sync_api import expect

from tools.harness.browser import chromium
from tools.harness.paths import JITNEY, ROOT

FIXTURES = sorted((ROOT / "loadtest/tests/fixtures").glob("*.json"))
MARKUP = "</td></title><script>document.title='run'</script><img src=x onerror=\"document.title='run'\">"


@pytest.fixture
def page():
    with chromium() as browser:
        yield browser.new_page(viewport={"width": 1200, "height": 900})


def test_stored_results_fit_the_schema(validate):
    assert FIXTURES
    for fixture in FIXTURES:
        validate(json.loads(fixture.read_text()))


def test_the_page_draws_its_charts_and_fetches_nothing(demo, loadtest, page, tmp_path):
    report = tmp_path / "report.html"
    runs = loadtest(demo.url, "-c 1,64 --warmup 0 --duration 1s --html", report).results()["runs"]
    requests, messages = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: messages.append(message.text))
    page.goto(report.as_uri())
    assert (requests, messages) == ([report.as_uri()], [])

    for title, mark in [
        ("Latency against throughput", "circle"),
        ("Latency over time", "polyline[stroke-width='2']"),
        ("Batch sizes", "rect"),
    ]:
        chart = page.get_by_role("img", name=title)
        expect(chart.locator(mark).last).to_be_visible()
        assert chart.bounding_box()["width"] > 400
    levels = page.get_by_role("table", name="Throughput and latency")
    expect(levels.get_by_role("row", name="64 callers")).to_contain_text(
        f"{runs[1]['goodput_per_second']:,.0f}"
    )

    page.get_by_text("At 1 caller", exact=True).click()
    expect(page.get_by_role("img", name="Latency over time")).to_have_count(2)

    expect(page.get_by_text("Passed", exact=True)).to_be_visible()


# The size of each chart's text on the screen, and whether it is cut off or runs into another.
CHART_TEXTS = """charts => charts.flatMap(chart => {
    const frame = chart.getBoundingClientRect();
    const texts = [...chart.querySelectorAll("text")].filter(text => text.textContent.trim());
    const boxes = texts.map(text => text.getBoundingClientRect());
    const meet = (a, b) =>
        a.left < b.right && b.left < a.right && a.top < b.bottom - 2 && b.top < a.bottom - 2;
    const leaves = box => box.left < frame.left || box.right > frame.right || box.bottom > frame.bottom + 1;
    return texts.map((text, at) => ({
        text: text.textContent.trim(),
        size: parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a,
        isHidden: leaves(boxes[at]) || boxes.some((other, index) => index != at && meet(boxes[at], other)),
    }));
})"""


def test_charts_are_readable_at_any_width(page, tmp_path):
    report = tmp_path / "report.html"
    subprocess.run([JITNEY, "loadtest", "--html", report, "--compare", *FIXTURES], check=True)
    page.goto(report.as_uri())
    page.locator("details").evaluate_all("all => all.forEach(it => it.open = true)")
    for width in (320, 360, 390, 430, 600, 768, 900, 1200):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        texts = page.locator("svg").evaluate_all(CHART_TEXTS)
        assert min(text["size"] for text in texts) >= 12, width
        assert [text["text"] for text in texts if text["isHidden"]] == [], width


def test_a_failed_run_says_so_on_a_phones_first_screen(demo, loadtest, page, tmp_path):
    report = tmp_path / "report.html"
    run = loadtest(demo.url, "--rate 50 --warmup 0 --duration 1s --max-p99 1us --html", report)
    [violation] = run.results(exit_code=3)["verdict"]["violations"]
    assert f"Not passed: {violation}" in run.report
    page.set_viewport_size({"width": 360, "height": 640})
    page.goto(report.as_uri())
    expect(page.get_by_text(f"Not passed: {violation}")).to_be_in_viewport()


def test_a_servers_error_and_a_label_stay_text(scripted, loadtest, page, tmp_path):
    report, errors = tmp_path / "report.html", itertools.cycle([None, MARKUP])
    flags = "--model m --rate 50 --warmup 0 --duration 1s --label"
    loadtest(scripted(lambda: next(errors)), flags, MARKUP, "--html", report).results()
    page.goto(report.as_uri())
    expect(page.get_by_role("cell", name=MARKUP, exact=True)).to_be_visible()
    expect(page).to_have_title(MARKUP)
    expect(page.locator("script, img")).to_have_count(0)


def test_compared_results_share_a_chart_in_their_own_colours(page, tmp_path):
    report = tmp_path / "report.html"
    subprocess.run([JITNEY, "loadtest", "--html", report, "--compare", *FIXTURES], check=True)
    page.goto(report.as_uri())
    labels = [json.loads(fixture.read_text())["label"] for fixture in FIXTURES]
    expect(page.get_by_role("heading", level=3)).to_have_text(labels)
    lines = page.get_by_role("img", name="Latency against throughput").locator("polyline[stroke-width='2']")
    colours = lines.evaluate_all("lines => lines.map(line => getComputedStyle(line).stroke)")
    swatches = page.locator("h3 .swatch").evaluate_all(
        "all => all.map(it => getComputedStyle(it).backgroundColor)"
    )
    assert colours == swatches and len(set(colours)) == len(FIXTURES) > 1
