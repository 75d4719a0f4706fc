"""What a user sees while waiting, and what an interruption leaves behind."""

import io
import sys
import threading

import numpy as np
import pytest
from running.studies import study

import glmmsim
from glmmsim import notices
from glmmsim.cli.output import ready_streams
from glmmsim.fitting.search import interruptible
from glmmsim.kernels.search.optimiser import ABANDONED, EVALUATIONS


class Terminal(io.StringIO):
    def isatty(self):
        return True

    def lines(self):
        """As they are left on the screen."""
        lines = []
        for written in self.getvalue().split("\n"):
            line = ""
            for part in written.split("\r"):
                line = part + line[len(part) :]
            lines.append(line.rstrip())
        return lines


@pytest.fixture
def clock(monkeypatch):
    now = [1e9]
    monkeypatch.setattr(notices, "monotonic", lambda: now[0])
    monkeypatch.setattr(notices, "_last_written", 0.0)
    return now


def test_a_terminal_shows_progress_after_a_while_and_keeps_none_of_it(clock, monkeypatch):
    screen = Terminal()
    for stream in ("stdout", "stderr"):
        monkeypatch.setattr(sys, stream, screen)
    with ready_streams(), notices.doing("Summarising the estimates") as activity:
        activity.show()
        assert screen.lines() == [""]
        clock[0] += 3
        activity.show()
        assert screen.lines() == ["Summarising the estimates (3 s)"]
        print("A table")
        clock[0] += 1
        activity.show()
        assert screen.lines() == ["A table", "Summarising the estimates (4 s)"]
    assert screen.lines() == ["A table", ""]


@pytest.mark.parametrize(("logged", "fewest", "most"), [(True, 20, 80), (False, 0, 0)])
def test_a_log_gets_few_lines_in_an_hour_and_only_if_asked(clock, capsys, logged, fewest, most):
    with notices.doing("Working") as activity:
        activity.logged = logged
        for _ in range(3600):
            clock[0] += 1
            activity.show()
    lines = capsys.readouterr().err.splitlines()
    assert fewest <= len(lines) <= most
    assert lines[:1] == ["Working (3 s)"] * logged


def test_planning_counts_its_scenarios(monkeypatch):
    shown = []
    monkeypatch.setattr(notices.Activity, "show", lambda activity: shown.append(activity.text))
    study(vary={"truth.x": [0, 1]})
    assert {"Planning scenario 1 of 2", "Planning scenario 2 of 2"} <= set(shown)


def test_a_small_fit_starts_no_thread(monkeypatch):
    data = study().dataset(1)
    glmmsim.fit("y ~ x + (1 | cluster)", data)
    monkeypatch.setattr(threading, "Thread", None)
    assert glmmsim.fit("y ~ x + (1 | cluster)", data).converged


def test_an_interrupted_search_is_abandoned_and_spoils_no_later_one(monkeypatch):
    fit = glmmsim.fit("y ~ x + (1 | cluster)", study().dataset(1))
    expected, searches, maximise = (
        fit.conf_int(inference="profile"),
        [],
        interruptible.optimiser.maximise,
    )

    def interrupt(call, detail):
        searches.append(call)
        raise KeyboardInterrupt

    monkeypatch.setattr(interruptible, "_QUICK_OPERATIONS", 0)
    with monkeypatch.context() as interrupted:
        interrupted.setattr(interruptible, "interruptibly", interrupt)
        with pytest.raises(KeyboardInterrupt):
            fit.conf_int(inference="profile")
        interrupted.setattr(interruptible.optimiser, "maximise", lambda *given: given)
        arguments = searches[0]()
    maximise(*arguments)
    assert arguments[2].watch[[EVALUATIONS, ABANDONED]].tolist() == [0, 1]
    np.testing.assert_array_equal(fit.conf_int(inference="profile"), expected)
