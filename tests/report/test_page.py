import itertools
import os

import numpy as np
import pytest
from browser import Browser, find_chromium
from report_support import HOST, HOSTILE, X86, item, write_failure, write_run

from autoscan.report.pictures import wrong_elements_in


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    if not find_chromium():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("There is no chromium on PATH.")
    started = Browser(tmp_path_factory.mktemp("profile"))
    yield started
    started.close()


@pytest.fixture
def browser(chromium):
    """Whatever a test does, the page raises nothing and loads nothing but itself."""
    yield chromium
    chromium.next_frame()
    assert chromium.heard("Runtime.exceptionThrown") == []
    assert chromium.heard("Log.entryAdded") == []
    assert len(chromium.heard("Network.requestWillBeSent")) == 1


def cell(op, place):
    return f'.cell[title^="{op} on {place}:"]'


def panel(browser):
    return browser.texts("#panel")[0]


def test_cells_tell_states_apart_and_open_their_failures(browser, report, tmp_path):
    wrong = np.array([[False, False, True], [False, False, True]])
    write_failure(tmp_path / "run" / "failures" / "f", wrong=wrong)
    states = ("checked", "known", "unsupported", "not run")
    records = [item(f"Op{n}", state) for n, state in enumerate(states)]
    failed = item("Softmax", "failed", X86, failures=["failures/f"])
    folder = report(write_run(tmp_path / "run", *records, failed)).folder
    browser.open(folder / "report.html")
    assert browser.texts("h1") == ["1 of 5 items failed"]
    looks = browser.evaluate(
        "[...document.querySelectorAll('.cell')].map(getComputedStyle)"
        ".map(style => style.backgroundColor + style.boxShadow)"
    )
    assert len(set(looks)) == 6  # the five states, and no item

    browser.click(cell("Softmax", X86))
    assert browser.texts("#panel .count") == ["1 program", "1 match", "1 mismatch"]
    assert browser.texts(".graph .node text") == ["Softmax", "axis=1", "Add", ""]
    assert len(browser.texts(".graph path")) == 4
    assert "2 of 6, within [:, 2] of shape [2, 3]" in panel(browser)
    right, red = browser.evaluate(
        "[...document.querySelectorAll('.planes path')].map(path => path.getBBox().x)"
    )
    assert right < red
    assert browser.texts(".replay pre") == ["autoscan replay autoscan-report/failures/f"]

    browser.send("Input.dispatchKeyEvent", type="keyDown", key="ArrowLeft")
    assert f"Softmax {HOST}" in panel(browser)
    assert len(browser.texts(".chosen")) == len(browser.texts(".name + .chosen")) == 1
    browser.evaluate(f"location.hash = 'op=Op1&place={HOST}'")
    browser.next_frame()
    assert "2 known" in panel(browser)


def test_changes_and_missing_shards_lead_the_overview(browser, report, tmp_path):
    old = write_run(tmp_path / "old", item("Broken"), item("Gone"), item("Mended", "failed"))
    new = write_run(tmp_path / "new", item("Broken", "failed"), item("Mended"), shard=[1, 2])
    browser.open(report(new, "--baseline", old).folder / "report.html")
    assert browser.texts("#notices p") == ["Shard 2/2 on all places is missing."]
    assert browser.texts("#panel h3") == ["New failures (1)", "No longer checked (1)", "Fixed (1)"]
    assert browser.texts(".entry b") == ["Broken", "Gone", "Mended"]
    browser.click("button.entry")
    assert "1 mismatch" in panel(browser)


def test_names_and_messages_stay_text(browser, report, tmp_path):
    name = HOSTILE.replace("\ud800", "<!--<script>")
    write_failure(tmp_path / "run" / "failures" / "f", message=name, input_name=name)
    more = {"failures": ["failures/f"], "known": {name: 1}, "evidence": {name: name}}
    record = item(name, "failed", name, remarks=[HOSTILE], **more)
    run = write_run(tmp_path / "run", record, item("__proto__"), places=[name], shard=[1, 2])
    browser.open(report(run).folder / "report.html")
    for selector in ("h1", "#rows .name", ".cell[data-state=failed]"):
        browser.click(selector)
        assert name in panel(browser)
        assert browser.texts("img, a, body script:not(#data, #data + script)") == []
    assert browser.texts(".message") == [f"mismatch {name}"]
    assert browser.evaluate("document.title").startswith("autoscan")


def test_50000_items_stay_usable(browser, report, tmp_path):
    targets = ("host", "x86", "arm", "opencl", "cuda")
    axes = itertools.product(targets, ("fp32", "fp16", "int8", "int32", "bool"), range(1, 9))
    places = [f"{target}-{precision}-nchw-t{threads}" for target, precision, threads in axes]
    records = [
        item(f"Op{n:03}", "failed" if n % 10 == 9 and "cuda" in place else "checked", place)
        for n in range(250)
        for place in places
    ]
    page = report(write_run(tmp_path / "run", *records)).folder / "report.html"
    assert page.stat().st_size < 4 << 20
    browser.open(page)
    assert browser.texts("h1") == ["1,000 of 50,000 items failed"]

    browser.evaluate("document.getElementById('map').scrollTop = 1e6")
    browser.next_frame()
    assert browser.evaluate("document.querySelectorAll('*').length") < 12_000
    browser.click(cell("Op249", "cuda-bool-nchw-t8"))
    assert "1 mismatch" in panel(browser)

    browser.click("#states button:has([data-state=failed])")
    assert browser.texts("#rows .name") == [f"Op{n:03}" for n in range(9, 250, 10)]
    browser.type("#search", "op11")
    assert browser.texts("#rows .name") == ["Op119"]
    browser.select("#target", "cuda")
    assert len(browser.texts(".cell")) == 40
    browser.select("#target", "arm")
    assert browser.texts("#rows") == ["No item matches."]


@pytest.mark.parametrize("shape", [(), (100_000,), (3, 70, 9, 500)])
def test_one_wrong_element_shows_in_a_picture_of_any_size(tmp_path, shape):
    wrong = np.zeros(shape, bool)
    wrong[(-1,) * len(shape)] = True
    picture = wrong_elements_in(write_failure(tmp_path / "f", wrong=wrong))
    squares = "".join(row for plane in picture["planes"] for row in plane)
    assert len(squares) <= 6000
    assert squares.lstrip("0") == "1"
    assert picture["axes"] == [str(size - 1) for size in shape]
