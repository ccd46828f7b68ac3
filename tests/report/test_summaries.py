import itertools
import re

from markdown_it import MarkdownIt
from report_support import HOSTILE, item, record, write_failure, write_run

from autoscan.report.terminal import summary
from autoscan.text import printable

TARGETS = ("host", "x86", "arm", "opencl")


def test_the_whole_suite_fits_a_screen_and_names_every_operator():
    axes = itertools.product(TARGETS, ("fp32", "fp16", "int8", "bool"), ("nchw", "nhwc"), "1248")
    places = [f"{target}-{precision}-{layout}-t{n}" for target, precision, layout, n in axes]

    def state(number, place):
        if "bool" in place:
            return "not run"
        if (number, place) == (7, "arm-fp16-nhwc-t4"):
            return "failed"
        return "unsupported" if number % 10 == 0 and not place.startswith("host") else "checked"

    lines = summary([record(f"Operator{n}", state(n, p), p) for n in range(190) for p in places])
    text = "\n".join(lines)
    assert len(lines) < 55
    assert max(map(len, lines)) <= 120
    assert len(set(re.findall(r"Operator\d+", text))) == 190
    assert re.search(r"^host +x86 +arm +opencl", text, re.M)
    assert re.search(r"^some +some +FAIL +some +\| Operator7$", text, re.M)
    assert re.search(r"^some +unsupported +unsupported +unsupported +\| Operator0,", text, re.M)
    assert re.search(r"^arm +1 +4,103 +456 +1,520 +24 of 32$", text, re.M)
    assert re.search(r"Matched on arm: +fp32 fp16 int8; nchw nhwc; t1 t2 t4 t8", text)


def test_names_and_messages_stay_text(report, tmp_path):
    write_failure(tmp_path / "run" / "failures" / "a`b c", message=HOSTILE)
    records = [
        item(HOSTILE, "failed", HOSTILE, failures=["failures/a`b c"], remarks=[HOSTILE]),
        item("B", "failed", reason=HOSTILE, known={HOSTILE: 1}, checks={HOSTILE: 1}),
    ]
    result = report(write_run(tmp_path / "run", *records, shard=[1, 2], places=[HOSTILE]))
    assert result.status == 1
    assert all(line.isprintable() and line[:1] != "#" for line in result.out.split("\n"))
    tokens = MarkdownIt().enable("table").parse((result.folder / "report.md").read_text())
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text", "strong_open", "strong_close"}
    assert "html_block" not in {token.type for token in tokens}
    assert printable(HOSTILE) in [child.content for child in inline]


def test_the_markdown_stays_within_a_job_summarys_limit(report, tmp_path):
    records = [item(f"Op{n}", "failed", reason="long " * 200) for n in range(3000)]
    markdown = (report(write_run(tmp_path / "run", *records)).folder / "report.md").read_text()
    assert len(markdown) < 100_000
    assert "report.html has 2,950 more." in markdown
