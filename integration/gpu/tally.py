"""A pytest plugin that records results as they come, so that a run that is cut short has them."""

import re
from collections import Counter

import pytest

from bench.figures import FAILED, record

NAMED_FAILURES = 8

_outcomes: dict[str, str] = {}
_collected: list[str] = []


def pytest_collection_finish(session: pytest.Session) -> None:
    _collected.extend(item.nodeid for item in session.items)
    _record_counts()


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if (report.when != "call" and report.passed) or _outcomes.get(report.nodeid) == "failed":
        return
    _outcomes[report.nodeid] = report.outcome
    if report.failed:
        print(f"\n{report.longreprtext}\n{report.capstderr}")
        if Counter(_outcomes.values())["failed"] <= NAMED_FAILURES:
            record(f"{report.head_line} {FAILED}", _reason(report))
    _record_counts()


def _reason(report: pytest.TestReport) -> str:
    """Return the innermost error, since a rank's traceback comes inside the test's own message."""
    crash = getattr(report.longrepr, "reprcrash", None)
    message = crash.message if crash else "see the log"
    errors = re.findall(r"^ *([\w.]+(?:Error|Timeout): .*)", message, re.MULTILINE)
    return errors[-1] if errors else message.partition("\n")[0]


def _record_counts() -> None:
    counts = Counter(_outcomes.values())
    record("tests passed", counts["passed"], quiet=True)
    record("tests skipped", counts["skipped"], quiet=True)
    record("tests not passed", len(_collected) - counts["passed"] - counts["skipped"], quiet=True)
