import json

import pytest
from report_support import item, write_failure, write_run

TITLES = (
    "New failures",
    "No longer checked",
    "Checked less",
    "Features that no longer match",
    "Features not tried this time",
    "Now excused",
    "Fixed",
    "Timing changes",
)


def changes(report, tmp_path, before, after, old_run=(), new_run=()):
    old = write_run(tmp_path / "old", item("Steady"), *before, **dict(old_run))
    result = report(
        write_run(tmp_path / "new", item("Steady"), *after, **dict(new_run)), "--baseline", old
    )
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
        ("failed", "known", "Now excused", 0),
        ("unsupported", None, None, 0),
        (None, "checked", None, 0),
    ],
)
def test_a_change_of_state(report, tmp_path, before, after, title, status):
    runs = ([item("Abs", state)] if state else [] for state in (before, after))
    result, titles = changes(report, tmp_path, *runs)
    assert (titles, result.status) == ([title] if title else [], status)


def test_an_item_that_passes_thanks_to_a_new_excuse_is_not_fixed(report, tmp_path):
    excused = item("Abs", checks={"match": 2, "known": 1}, known={"abs-nan": 1})
    result, titles = changes(report, tmp_path, [item("Abs", "failed")], [excused])
    assert (titles, result.status) == (["Now excused"], 0)
    assert "abs-nan" in result.out


def matching(matched, programs):
    checks = {"match": 3 * matched, "unsupported": programs - matched}
    return [item("Abs", checks=checks, programs=programs, matched_programs=matched)]


CI = {"profile": "ci", "seed": 0}


@pytest.mark.parametrize(
    ("before", "after", "settings", "is_less"),
    [
        (matching(40, 40), matching(2, 40), CI, True),
        (matching(40, 40), matching(2, 2), CI, True),
        (matching(40, 40), matching(36, 40), CI, False),
        (matching(40, 40), matching(2, 2), {"profile": "smoke", "seed": 0}, False),
        (matching(40, 40), matching(2, 30), {"profile": "standard", "seed": 0}, True),
        (matching(7, 10), matching(3, 10), CI, True),
        (matching(7, 10), matching(3, 10), CI | {"seed": 1}, False),
        (matching(40, 40), matching(2, 2), CI | {"seed": 1}, True),
    ],
)
def test_a_fall_in_matches_fails_unless_the_settings_explain_it(
    report, tmp_path, before, after, settings, is_less
):
    result, titles = changes(report, tmp_path, before, after, CI, settings)
    assert (titles, result.status) == (["Checked less"] * is_less, int(is_less))


LOST, UNTRIED = "Features that no longer match", "Features not tried this time"
CUBIC, LINEAR = "Resize: mode = cubic", "Resize: mode = linear"


@pytest.mark.parametrize(
    ("state", "seed", "more", "title"),
    [
        ("failed", 1, {}, LOST),  # it stopped at its old bug, which may hide a new one
        ("checked", 0, {}, LOST),
        ("checked", 1, {"failed_features": [CUBIC]}, LOST),
        ("checked", 1, {}, UNTRIED),
    ],
)
def test_a_feature_that_matched_before_is_missed(report, tmp_path, state, seed, more, title):
    old_bug = item("Pad", "failed")
    before = [old_bug, item("Resize", state, covered=[CUBIC, LINEAR, "of an older release"])]
    after = [old_bug, item("Resize", state, covered=[LINEAR], not_covered=[CUBIC], **more)]
    result, titles = changes(report, tmp_path, before, after, CI, CI | {"seed": seed})
    assert (titles, result.status) == ([title], int(title == LOST))
    assert "No new failure" not in result.out
    assert f"t1  {CUBIC}\n" in result.out


NAN = {"symptom": "special", "special_values": True}
PLAIN = {"symptom": "value", "special_values": False}


@pytest.mark.parametrize(
    ("before", "after", "is_new"),
    [(NAN, PLAIN, True), (NAN, NAN, False), (PLAIN, {"symptom": "shape"}, True)],
)
def test_a_baseline_without_signatures_is_compared_by_its_folders(
    report, tmp_path, before, after, is_new
):
    for name, facts in (("old", before), ("new", after)):
        path = write_failure(tmp_path / name / "failures" / "a") / "failure.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | facts))
    failed = [item("Abs", "failed", failures=["failures/a"])]
    result, titles = changes(report, tmp_path, failed, failed)
    assert (titles, result.status) == (["New failures"] * is_new, int(is_new))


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
