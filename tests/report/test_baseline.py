import pytest
from report_support import item, write_run

TITLES = ("New failures", "No longer checked", "Fixed", "Timing changes")


def changes(report, tmp_path, before, after):
    old = write_run(tmp_path / "old", item("Steady"), *before)
    result = report(write_run(tmp_path / "new", item("Steady"), *after), "--baseline", old)
    titles = [title for title in TITLES if f"{title} (" in result.out]
    markdown = (result.folder / "report.md").read_text()
    assert titles == [title for title in TITLES if f"## {title} (" in markdown]
    return result, titles


@pytest.mark.parametrize(
    ("before", "after", "title", "status"),
    [
        ("checked", "failed", "New failures", 1),
        ("known", "failed", "New failures", 1),
        (None, "failed", "New failures", 1),
        ("failed", "crashed", "New failures", 1),
        ("checked", None, "No longer checked", 1),
        ("checked", "known", "No longer checked", 1),
        ("checked", "unsupported", "No longer checked", 1),
        ("failed", "not run", "No longer checked", 1),
        ("failed", "cannot run", "No longer checked", 1),
        ("failed", "checked", "Fixed", 0),
        ("known", "checked", "Fixed", 0),
        ("failed", "failed", None, 0),
        ("failed", "known", None, 0),
        ("unsupported", None, None, 0),
        (None, "checked", None, 0),
    ],
)
def test_a_change_of_state(report, tmp_path, before, after, title, status):
    runs = ([item("Abs", state)] if state else [] for state in (before, after))
    result, titles = changes(report, tmp_path, *runs)
    assert (titles, result.status) == ([title] if title else [], status)


def timed(run, compile_seconds=1.0, emulated=False):
    timing = {"median_run_seconds": run, "compile_seconds": compile_seconds, "emulated": emulated}
    return [item("Net", timing=timing)]


@pytest.mark.parametrize(
    ("before", "after", "told"),
    [
        (timed(0.010), timed(0.025), "run 10 ms → 25 ms, 2.50× slower"),
        (timed(0.010, 4.0), timed(0.010, 2.0), "compile 4.00 s → 2.00 s, 2.00× faster"),
        (timed(1, emulated=True), timed(2, emulated=True), "slower (emulated)"),
        (timed(0.010), timed(0.011), None),
        (timed(1e-6), timed(5e-6), None),
        (timed(0.010), timed(1.0, emulated=True), None),
        ([item("Net")], timed(1.0), None),
    ],
)
def test_timing_changes_are_shown_and_fail_nothing(report, tmp_path, before, after, told):
    result, titles = changes(report, tmp_path, before, after)
    assert (titles, result.status) == (["Timing changes"] if told else [], 0)
    assert not told or told in result.out
