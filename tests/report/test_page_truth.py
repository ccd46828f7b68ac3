"""The page neither overstates coverage nor hides what a link asks for."""

import functools
import http.server
import io
import threading
import zipfile
from urllib.request import ProxyHandler, build_opener

import onnx
import pytest
from report_support import X86, item, write_failure, write_run

from autoscan.cli import main

ARM, ARM_FP16 = "arm-fp32-nchw-t1", "arm-fp16-nchw-t1"
FEATURES = [f"Sub: feature {n:02}" for n in range(20)]
LONG_NAMES = ["NegativeLogLikelihoodLoss", "com.microsoft.SkipSimplifiedLayerNormalization"]


def outcome(kind, op, **more):
    return {
        "kind": kind,
        "verdict": "mismatch",
        "symptom": "value",
        "ops": [op],
        "checks": 2,
    } | more


def with_skipping_edges(folder):
    """Both ends of the edge from x to Add lie at the right, beside a wide box."""
    wide = f"z = Transpose<perm = {list(range(16))}>(c)"
    body = f"a = Abs(x) b = Neg(a) c = Exp(b) {wide} y = Add(c, x)"
    text = f'<ir_version: 10, opset_import: ["" : 21]> g (float[1] x) => (float[1] y) {{ {body} }}'
    model = onnx.parser.parse_model(text)
    model.graph.input.add().CopyFrom(model.graph.input[0])
    model.graph.input[0].name = model.graph.node[0].input[0] = "a_long_name_" * 3
    model.graph.node[0].input.append("x")
    onnx.save(model, folder / "model.onnx")


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    tvm = {"backend": "tvm 2", "base": "tvm 1", "passes": ["Fuse", "Fold", "Tile"]}

    def supports(word):
        return {"support": {"Sub": {"programs": {word: 1}}}}

    records = [
        item("Sub", covered=FEATURES, **supports("matched"), backend="ort 1"),
        item("Sub", "failed", test="fuzz::Sub", **supports("failed")),
        # As an older run has it: it lists only the features that its two programs had.
        item("Sub", place=ARM, covered=FEATURES[:4], fired={"Fuse": 3}, **tvm),
        item(
            "Sub", "known", ARM, test="other", covered=FEATURES[3:5], failed_features=FEATURES[5:7]
        ),
        item("Sub", place=ARM_FP16, covered=FEATURES[:12], fired={"Fuse": 1, "Fold": 2}, **tvm),
        item("Abs", place=X86, base_outcomes=[outcome("fixed", "Abs")], **tvm),
        item(
            "Neg",
            "known",
            X86,
            checks={"preexisting": 2},
            base_outcomes=[outcome("preexisting", "Neg")],
            **tvm,
        ),
        item(
            "Exp",
            "known",
            X86,
            checks={"undecided": 2},
            base_outcomes=[outcome("undecided", "Exp")],
            **tvm,
        ),
        *map(item, LONG_NAMES),
    ]
    for n in range(230):
        facts = {
            "title": f"Bug {n:03}",
            "place": X86,
            "base": {"name": "tvm 1", "verdict": "match"},
        }
        write_failure(run / "failures" / f"f{n}", **facts, repro="folder", holds=["weights"])
        records.append(item(f"Zed{n:03}", "failed", X86, failures=[f"failures/f{n}"]))
    with_skipping_edges(run / "failures" / "f0")
    (run / "failures/f0/test_data_set_0").mkdir()
    (run / "failures/f0/test_data_set_0/input_0.pb").write_bytes(b"data")
    main(["report", str(write_run(run, *records)), f"--out={run / 'report'}"])
    return run / "report" / "report.html"


def test_a_cell_counts_against_all_of_the_operators_features_in_one_list(browser, page):
    browser.open(page, f"op=Sub&place={ARM}")
    assert len(browser.texts("#panel article")) == 2
    assert browser.texts(".features") == ["5 of 20 features matched, 2 failed, 13 not tried here."]
    assert browser.texts("#panel h3") == ["Features that failed (2)", "Features not tried (13)"]
    assert browser.texts("#panel section p") == FEATURES[5:]
    assert (
        "Features on arm: 12 of 20 matched, 0 failed, 8 not tried"
        in page.with_suffix(".md").read_text()
    )


def test_a_campaign_without_a_backends_name_joins_its_devices_table(browser, page):
    browser.open(page, "view=support")
    assert browser.texts("#list h2") == ["host ort 1 · failing: 1"]


def test_a_search_for_a_place_shows_that_places_numbers(browser, page):
    browser.open(page)
    browser.type("#search", "Sub arm fp32")
    browser.press("Enter")
    assert browser.texts(".features") == [
        f"5 of 20 features matched, 2 failed, 13 not tried on {ARM}."
    ]


def test_on_all_places_drops_the_filters(browser, page):
    browser.open(page, f"op=Sub&place={ARM}&precision=fp32&q=arm")
    browser.click("#everywhere")
    assert browser.evaluate("location.hash") == "#op=Sub"
    assert browser.texts(".features")[0].startswith("20 of 20 features matched")


@pytest.mark.parametrize(
    ("address", "said"),
    [
        ("failure=gone", "no failure “gone”"),
        ("op=Gone", "no operator “Gone”"),
        ("op=Sub&place=moon", "no place “moon”"),
    ],
)
def test_an_address_that_names_something_unknown_says_so(browser, page, address, said):
    browser.open(page, address)
    assert said in browser.texts("#panel")[0]
    browser.click("#close")
    assert browser.texts("#panel h2") == ["Overview"]


@pytest.mark.parametrize(
    ("view", "chosen"),
    [("failures", "#list [aria-current=true]"), ("map", ".chosen[title^=Zed220]")],
)
def test_a_linked_failure_is_scrolled_to(browser, page, view, chosen):
    browser.open(page, f"view={view}&failure=f220")
    assert browser.is_in_view(chosen)


def test_a_served_page_offers_the_folder_that_a_script_needs(browser, page):
    browser.open(page, "failure=f0")
    link = browser.evaluate(
        "[...document.links].find(a => a.text == 'folder.zip').getAttribute('href')"
    )
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=page.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.handle_request).start()
        url = f"http://127.0.0.1:{server.server_port}/{link}"
        content = build_opener(ProxyHandler({})).open(url).read()
    assert zipfile.ZipFile(io.BytesIO(content)).read("f0/test_data_set_0/input_0.pb") == b"data"
    assert "hold weights of the model" in browser.texts(".private")[0]


def test_long_names_are_whole_on_a_narrow_screen(browser, page):
    browser.resize(390, 844)
    browser.open(page)
    assert set(LONG_NAMES) < set(browser.texts("#rows .name"))
    is_cut = "e => e.scrollWidth > e.clientWidth || e.scrollHeight > e.clientHeight + 1"
    assert not browser.evaluate(f"[...document.querySelectorAll('#rows .name')].some({is_cut})")


def test_edges_that_skip_layers_lie_within_the_picture(browser, page):
    browser.open(page, "failure=f0")
    assert browser.evaluate(
        "{ const frame = document.querySelector('.graph svg').viewBox.baseVal;"
        "[...document.querySelectorAll('.graph path')].map(path => path.getBBox())"
        ".every(box => box.x >= frame.x && box.x + box.width <= frame.x + frame.width) }"
    )


def luminance(colour):
    channels = (int(part) / 255 for part in colour[4:-1].split(","))
    r, g, b = (c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels)
    return 0.2126 * r + 0.7152 * g + 0.0722 * b


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_badge_has_the_contrast_that_wcag_asks_for(browser, page, scheme):
    browser.open(page)
    words = ["wrong", "crash", "special", "refusal", "yes", "partly", "failing", "new", "fixed"]
    colours = browser.evaluate(
        f"document.documentElement.style.colorScheme = '{scheme}';"
        f"{words}.map(word => getComputedStyle(byId('panel').appendChild(badge(word))))"
        ".map(style => [style.color, style.backgroundColor])"
    )
    for word, pair in zip(words, colours, strict=True):
        dark, light = sorted(map(luminance, pair))
        assert (light + 0.05) / (dark + 0.05) >= 4.5, word


def test_the_bases_outcomes_are_listed_apart(browser, page):
    browser.open(page, "view=failures")
    assert browser.texts("#baseline") == ["Base: tvm 1"]
    assert browser.texts("#list .cause .badge")[:2] == ["wrong", "new"]
    assert [text.split()[1:3] for text in browser.texts("#list .base .title")] == [
        ["undecided", "Exp"],
        ["fixed", "Abs"],
        ["preexisting", "Neg"],
    ]
    browser.click(".cause")
    assert "tvm 1: match" in browser.texts("#panel dd")
    browser.open(page)
    assert browser.texts(f'.cell[title="Neg on {X86}: preexisting"]') == [""]


def test_the_passes_that_fired_follow_the_filters(browser, page):
    browser.open(page, "view=passes")
    assert browser.texts(".passes p") == ["Tile ", "Fold 2 programs", "Fuse 4 programs"]
    browser.select("#precision", "fp32")
    assert browser.texts(".passes h2") == ["tvm 2 1 of 3 passes and rules fired"]
