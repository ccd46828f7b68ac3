import itertools
import shlex
import shutil
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pytest
from report_support import HOST, HOSTILE, X86, item, write_failure, write_run
from support import device, relu_test

from autoscan.cli import main
from autoscan.known.rules import load_known_issues
from autoscan.report.pictures import wrong_elements_in

ARM = "arm-fp32-nchw-t1"
ISSUE, SCRIPT = (
    "# Sub gives wrong values\n\n<b>It</b> `fails`.\n",
    "import onnx\n\nassert 1 - 1 == 2\n",
)


def signature(op, verdict="mismatch", *features):
    features = [[op, "", ""], *([op, each, "set"] for each in features)]
    return {"backend": "tvm", "verdict": verdict, "symptom": "value", "features": features}


@pytest.fixture(scope="module")
def campaign(tmp_path_factory):
    """A page with 41 causes, of which 12 are wrong results. Most items have several."""
    run, records = tmp_path_factory.mktemp("run"), []
    kinds = {"refusal": "error", "special": "mismatch", "wrong": "mismatch"}

    def filed(name, op, severity, place=X86, **more):
        verdict = kinds.get(severity, severity)
        more = {"signature": signature(op, verdict, name), "title": f"{op} is {name}"} | more
        facts = {"ops": [op], "verdict": verdict, "severity": severity, "place": place}
        write_failure(run / "failures" / name, test=item(op)["test"], **facts, **more)
        return f"failures/{name}"

    for n in range(11):
        paths = [filed(f"{kind}{n:02}", f"Op{n:02}", kind) for kind in kinds]
        records += [item(f"Op{n:02}", "failed", X86, failures=paths), item(f"Op{n:02}")]
    crashes = [filed(f"crash{n}", "Pad", "crash", ARM) for n in range(7)]
    records.append(item("Pad", "crashed", ARM, failures=crashes, known={"mine": 2}))
    records[-1]["known_titles"] = {"mine": "Pad reads past its input"}

    facts = {"needs": ["several threads"], "culprit": {"kind": "pass", "name": "FuseOps"}}
    sub = filed("3fa9c1", "Sub", "wrong", flaky=True, shrunk=True, **facts)
    (run / sub / "issue.md").write_text(ISSUE)
    (run / sub / "repro.py").write_text(SCRIPT)
    again = filed("77aa00", "Sub", "wrong", ARM, signature=signature("Sub", "mismatch", "3fa9c1"))
    records += [item(op, "failed", X86, failures=[sub]) for op in ("Sub", "Mul")]
    records.append(item("Sub", "failed", ARM, failures=[again]))

    features = [f"Resize: feature {n:02}" for n in range(40)]
    records.append(item("Resize", covered=features[8:], not_covered=features[:8]))
    records.append(item("Resize", place=X86, covered=features[33:], not_covered=features[:33]))
    main(["report", str(write_run(run, *records)), f"--out={run / 'report'}"])
    return run / "report" / "report.html"


def cell(op, place):
    return f'.cell[title^="{op} on {place}:"]'


def panel(browser):
    return browser.texts("#panel")[0]


def chip(value):
    return f"#chips [value='{value}']"


def focused(browser):
    return browser.evaluate("(({id, tagName}) => id || tagName)(document.activeElement)")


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
    assert browser.texts(".replay pre") == [f"autoscan replay {folder}/failures/f"]

    browser.press("ArrowLeft")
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


def test_failures_are_listed_by_cause_and_found_by_kind_or_id(browser, campaign):
    browser.open(campaign)
    browser.click("#views [value=failures]")
    worst_first = ["wrong"] * 12 + ["crash"] * 7 + ["special"] * 11 + ["refusal"] * 11
    assert browser.texts("#list .badge:first-child") == worst_first
    assert browser.texts(chip("wrong")) == ["12 wrong "]
    browser.click(chip("wrong"))
    assert browser.texts("#list code") == [*(f"wrong{n:02}" for n in range(11)), "3fa9c1 +1"]
    assert browser.texts("#list .where")[-1] == f"Mul, Sub on {X86}, {ARM}"
    assert browser.texts("#list .needs")[-1] == "Needs several threads."

    browser.type("#search", "77aa")
    assert browser.texts("#list code") == ["77aa00"]
    browser.press("Enter")
    assert browser.texts("#panel h2") == ["Sub is 77aa00"]


def test_features_are_those_of_the_chosen_places(browser, campaign):
    def missed():
        return [text for text in browser.texts("#panel p") if text.startswith("Resize: ")]

    browser.open(campaign, "op=Resize")
    assert missed() == [f"Resize: feature {n:02}" for n in range(8)]
    browser.select("#target", "x86")
    assert missed() == [f"Resize: feature {n:02}" for n in range(33)]
    browser.click("#clear")
    browser.click(cell("Resize", X86))
    assert len(missed()) == 33


def test_a_failure_has_all_that_it_takes_to_file_it(browser, campaign):
    browser.open(campaign)
    browser.click(cell("Sub", X86))
    assert browser.texts("#panel .badge") == ["wrong", "flaky"]
    assert {"several threads", "FuseOps (pass)"} <= set(browser.texts("#panel dd"))
    for position, text in enumerate((ISSUE, SCRIPT), 1):
        browser.click(f".files .copy:nth-child({position})")
        assert browser.clipboard() + "\n" == text
    links = "[...document.querySelectorAll('a[download]')].map(a => [a.download, a.href])"
    saved = {name: urlopen(href).read() for name, href in browser.evaluate(links)}
    folder = campaign.with_name("failures") / "3fa9c1"
    assert saved == {n: (folder / n).read_bytes() for n in ("issue.md", "repro.py", "model.onnx")}


def test_the_replay_command_runs_from_the_folder_of_a_moved_page(browser, project, monkeypatch):
    project.makefile(".toml", places=device("bad", "last", op="Relu"))
    project.makepyfile(test_relu=relu_test())
    project.runpytest_inprocess("--scan-examples=2", "-p", "no:cacheprovider")
    main(["report", "autoscan-out"])
    moved = Path(shutil.move("autoscan-report", "it's 100% moved")).absolute()
    browser.open(moved / "report.html")
    browser.click(".cause")
    browser.click(".replay .copy")
    monkeypatch.chdir(moved)
    words = shlex.split(browser.clipboard())
    assert words[-2:] == ["--config", "~/places.toml"]  # the project is the home folder
    assert main(words[1:]) == 1


def test_a_cell_says_when_its_failure_is_another_operators(browser, campaign):
    browser.open(campaign)
    browser.click(cell("Mul", X86))
    assert browser.texts("#panel .entry b") == ["Same cause as Sub"]
    assert browser.texts(".failure") == []
    browser.click("#panel .entry")
    assert browser.texts("#panel h2") == ["Sub is 3fa9c1"]
    assert "same cause as Sub: mismatch" in campaign.with_name("report.md").read_text()


def test_lists_and_counts_follow_the_filters(browser, campaign):
    browser.open(campaign)
    assert "Resize" in panel(browser)
    browser.select("#target", "arm")
    counts = ["1 wrong", "7 crash", "0 special", "0 refusal", "2 failed", "0 checked"]
    assert [text.strip() for text in browser.texts("#chips button")] == counts
    assert browser.texts("#totals") == [
        "2 of 28 items: 2 programs; checks: 1 crash, 1 match, 1 mismatch"
    ]
    assert browser.texts(".targets b") == ["arm"]
    assert browser.texts("#panel h3") == ["Failures by cause (8)", "Known issues met (1)"]
    assert browser.texts("#panel code")[0] == "77aa00"
    browser.click("#panel section:last-child .entry")
    assert browser.texts("#panel h2") == ["Pad reads past its input mine"]


@pytest.mark.parametrize("width", [1440, 390])
def test_going_back_restores_the_position_and_the_filters(browser, campaign, width):
    def position():
        return browser.evaluate("[scrollY, document.getElementById('panel').scrollTop]")

    browser.resize(width)
    browser.open(campaign)
    browser.select("#target", "x86")
    browser.click("#panel .more")
    far = "#panel .cause:nth-child(30)"
    browser.click(far)
    browser.go(-1)
    before = position()
    assert max(before) > 1000 and browser.is_in_view(far)
    assert browser.evaluate(f"document.activeElement.matches('{far}')")
    browser.press("Enter")
    browser.click("#close")
    assert position() == before

    browser.go(-3)
    assert len(browser.texts(".band")) == 3
    browser.go(1)
    assert browser.texts(".band b") == ["x86"]
    browser.click(chip("special"))
    browser.type("#search", "op03")
    browser.open(campaign, browser.evaluate("location.hash.slice(1)"))
    assert browser.texts("#panel code") == ["special03"]
    values = (
        "[...document.querySelectorAll('input, select, [aria-pressed=true]')].map(e => e.value)"
    )
    assert browser.evaluate(values) == ["op03", "x86", "special"]


def test_a_baseline_marks_the_map_and_tells_what_an_item_was(browser, report, tmp_path):
    for run in ("old", "new"):
        write_failure(tmp_path / run / "failures" / "e", "the old error", verdict="error")
    write_failure(tmp_path / "new" / "failures" / "c", "SIGSEGV", verdict="crash")
    pad = item("Pad", "failed", failures=["failures/e"], checks={"error": 1})
    old = write_run(
        tmp_path / "old", pad, item("Gone", place=ARM), item("Mended", "failed"), seed=7
    )
    pad |= {"failures": ["failures/e", "failures/c"], "checks": {"error": 1, "crash": 1}}
    result = report(write_run(tmp_path / "new", pad, item("Mended")), "--baseline", old.name)
    browser.open(result.folder / "report.html")
    assert browser.texts("#baseline") == ["Baseline: old (1 run · seed 7)"]
    marks = "[...document.querySelectorAll('#rows [data-change]')].map(e => e.ariaLabel)"
    assert browser.evaluate(marks) == [
        f"Gone on {ARM}: absent, lost",
        f"Mended on {HOST}: checked, fixed",
        f"Pad on {HOST}: failed, new",
    ]
    assert browser.texts("#panel .entry div")[0] == "failed → also crash: crash: SIGSEGV"
    assert "failed → also crash: crash: SIGSEGV" in result.out
    browser.click("#panel section:nth-of-type(2) .entry")
    assert browser.texts(".was .counts > *") == ["", "checked", "1 program", "3 match"]
    browser.click(cell("Pad", HOST))
    assert browser.texts(".filed .badge") == ["crash", "new", "refusal"]
    assert browser.texts(".was dd") == ["the old error"]
    browser.click(chip("new"))
    assert browser.texts("#panel code") == ["c"]


def test_the_keyboard_reaches_every_view(browser, campaign):
    def press(*keys):
        for key in keys:
            browser.press(key)
            assert focused(browser) != "BODY"

    browser.open(campaign)
    press(*["Tab"] * 6)
    assert focused(browser) == "map"
    press("PageDown", "ArrowUp", "Enter")
    assert "Features not tried (8)" in panel(browser) and focused(browser) == "H2"
    press("Escape", "ArrowRight")
    assert focused(browser) == "map"
    names = browser.send("Accessibility.getFullAXTree")["nodes"]
    names = {n["name"]["value"] for n in names if n["role"]["value"] == "gridcell"}
    assert {f"Resize on {HOST}: checked", f"Mul on {X86}: failed", f"Mul on {ARM}: no item"} < names
    assert browser.texts("#panel h2") == [f"Resize {HOST}"]

    press("/", *"pad", "Enter")
    assert browser.texts("#panel h2") == ["Pad 0 of 1 item checked"]
    browser.open(campaign)
    press("Tab", "Tab", "Enter", "Tab", "Tab", "Tab", "ArrowRight", "Enter")
    assert len(browser.texts("#list .cause")) == 7
    press("Tab", "ArrowDown", "Enter", "Escape", "ArrowDown", "Enter")
    assert browser.texts("#panel h2") == ["Pad is crash2"]


def test_details_cover_a_narrow_screen_until_they_are_closed(browser, campaign):
    browser.resize(390, 844)
    browser.open(campaign)
    browser.click(cell("Sub", X86))
    assert all(map(browser.is_in_view, ("#panel h2", ".message", ".files .copy")))
    assert focused(browser) == "H2"
    widths = "[document.documentElement, document.getElementById('panel')].map(e => e.scrollWidth)"
    assert max(browser.evaluate(widths)) <= 390
    browser.click("#close")
    assert browser.is_in_view(cell("Sub", X86))


def test_a_model_shows_its_error_along_the_layers(browser, report, tmp_path):
    levels = [70.0, 68.5, 41.0, 40.0, None]
    layers = [
        {"name": f"<i>{n}", "op": "Gemm", "position": 2 * n, "snr_db": level}
        for n, level in enumerate(levels)
    ]
    skipped = layers[1] | {"kind": "open", "reason": "It is random", "advice": "Seed it."}
    more = {"nodes": {"compared": 9, "total": 10}, "unchecked_nodes": [skipped]}
    browser.open(
        report(write_run(tmp_path / "run", item("net", layers=layers, **more))).folder
        / "report.html"
    )
    assert browser.texts(".model > p") == ["9 of 10 nodes compared."]
    dots = "[...document.querySelectorAll('circle')].map(e => [e.getBBox().x, e.getBBox().y])"
    across, down = map(list, zip(*browser.evaluate(dots), strict=True))
    assert across == sorted(set(across)) and down == sorted(down)
    assert (down[2] - down[1]) / (down[3] - down[2]) == pytest.approx(27.5, rel=0.01)
    assert browser.texts(".model dt") == ["falls by 28 dB", "not finite", "not compared"]
    assert browser.texts(".model dd")[0] == "at <i>2 (Gemm)"

    damaged = report(write_run(tmp_path / "bad", item("net", layers=[{"name": 1}], **more)))
    assert damaged.status == 2 and "$.layers[0]" in damaged.error


def test_a_device_shows_its_support_table(browser, report, tmp_path):
    def record(op, place, **aspects):
        titles = {"known_titles": {"d-1": "Abs drops a row"}, "backend": "chip 1.0"}
        return item(op, place=place, support={op: aspects}, **titles)

    run = write_run(
        tmp_path / "run",
        record("Abs", ARM, programs={"matched": 3, "known": 1}, known={"d-1": 1}),
        record("Det", ARM, programs={"refusals": 2}, refusals={"<b>no</b>": 2}),
        record("Abs", X86, programs={"matched": 4}, opsets={"13": 4}),
    )
    browser.open(report(run).folder / "report.html")
    browser.click("#views [value=support]")
    assert browser.texts("td .badge") == ["yes", "partly", "no"]
    assert {"13 (4)", "<b>no</b> (2)", "d-1 (1)Abs drops a row"} < set(browser.texts("td"))
    browser.select("#target", "arm")
    browser.type("#search", "det")
    assert browser.texts("#list h2, tbody th") == ["arm chip 1.0 · no: 1", "Det "]


def test_a_run_of_the_first_release_gives_a_whole_page(browser, report, tmp_path):
    issue = load_known_issues().issues[0]
    other = write_run(tmp_path / "other", item("Abs", "known", known={issue.id: 2}))
    old = Path(__file__).parents[1] / "data" / "format1" / "run"
    browser.open(report(old, other).folder / "report.html")
    assert issue.caption in browser.texts("#panel .entry b")
    browser.click(".cause")
    assert browser.texts("#panel .badge") == ["special"]
    assert browser.texts(".graph .node text")[0] == "Relu" and browser.texts(".planes")
    browser.click(".files .copy")
    assert "y = Relu (x)" in browser.clipboard()


def test_names_and_messages_stay_text(browser, report, tmp_path):
    name = HOSTILE.replace("\ud800", "<!--<script>")
    facts = {"title": name, "ops": [name], "needs": [name], "culprit": {"name": name}}
    folder = write_failure(tmp_path / "run" / "failures" / "f", name, input_name=name, **facts)
    (folder / "issue.md").write_text(name)
    more = {"failures": ["failures/f"], "known": {name: 1}, "evidence": {name: name}}
    more |= {"known_titles": {name: name}, "not_covered": [name]}
    record = item(name, "failed", name, remarks=[HOSTILE], **more)
    run = write_run(tmp_path / "run", record, item("__proto__"), places=[name], shard=[1, 2])
    browser.open(report(run).folder / "report.html")
    for selector in ("h1", "#rows .name", ".cell[data-state=failed]", "[value=failures]", ".cause"):
        browser.click(selector)
        assert name in panel(browser)
        assert browser.texts("img, a:not(.files a), body script:not(#data, #data + script)") == []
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

    browser.click(chip("failed"))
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
