"""The rules by which the speed and coverage studies pass or fail a result."""

import sys

import numpy as np
import pandas as pd
import pytest

import companion as cp
from benchmarks.coverage import Study
from benchmarks.coverage.__main__ import count
from benchmarks.coverage.report import judge
from benchmarks.speed import Call
from benchmarks.speed.__main__ import ROWS, gap
from benchmarks.speed.programs import Failure, Program
from benchmarks.speed.report import line
from benchmarks.store import load, save


@pytest.mark.parametrize(
    ("check", "size", "answered", "hits", "missed"),
    [
        ("slope", "moderate", 2000, 1850, False),
        ("slope", "moderate", 2000, 1810, True),
        ("slope", "moderate", 2000, 1970, False),
        ("slope", "small", 2000, 1000, False),
        ("slope", "moderate", 1900, 1805, True),
        ("slope", "moderate", 0, 0, True),
        ("Wald test", "moderate", 2000, 100, False),
        ("Wald test", "moderate", 2000, 1900, True),
    ],
)
def test_a_rate_misses_outside_its_range_or_with_many_refusals(check, size, answered, hits, missed):
    counts = {"check": check, "size": size, "answered": answered, "hits": hits}
    assert judge(pd.DataFrame([counts]).assign(replications=2000))["missed"].item() == missed


def test_a_size_that_is_always_refused_keeps_its_row():
    def experiment(rng, n):
        if n > 10:
            raise cp.IdentificationError("refused")
        return {"slope": True}

    counts = count(Study("study", "design", experiment, 10, 100), ["small", "moderate"], 5, 1)
    assert counts[["n", "answered", "hits"]].to_numpy().tolist() == [[10, 5, 5], [100, 0, 0]]


def test_saving_replaces_only_its_own_rows(tmp_path):
    path = tmp_path / "results.csv"
    for key, value in [("b", 1), ("a", 2), ("b", 3)]:
        save(path, key, pd.DataFrame({"value": [value]}), order=["a", "b"])
    assert load(path).to_numpy().tolist() == [["a", 2], ["b", 3]]


def test_answers_are_compared_in_any_order_and_missing_ones_never_agree():
    assert gap([[1, 2, 4]], [[4, 1, 2]], minimises=False) == 0
    assert gap([[1, 2, 5]], [[4, 1, 2]], minimises=False) == 0.25
    assert gap([[1, 2]], [[1, 2, 4]], minimises=False) == np.inf
    assert np.isnan(gap([[1], [np.nan]], [[1], [2]], minimises=False))
    assert gap([[9]], [[10]], minimises=True) < 0 < gap([[11]], [[10]], minimises=True)


@pytest.mark.parametrize(
    ("status", "seconds", "speed_up", "verdict"),
    [
        ("ok", 3, "3x", "2x, met"),
        ("ok", 1.5, "1.5x", "2x, **missed**"),
        ("timed out", 4, "over 4x", "2x, met"),
        ("disagrees", 3, "", "**no peer agrees**"),
    ],
)
def test_a_time_counts_only_if_the_answers_agree(status, seconds, speed_up, verdict):
    lines = {"software": ["companion", "R"], "status": ["ok", status], "seconds": [1, seconds]}
    shown = line("job / sample", pd.DataFrame(lines).assign(target=2, gap=0.5))
    assert (shown["Speed-up"], shown["Target"]) == (speed_up, verdict)


def test_rows_have_their_own_keys():
    assert len({row.key for row in ROWS}) == len(ROWS)


def test_a_program_reports_answers_errors_and_time_outs(tmp_path):
    data = tmp_path / "data.csv"
    data.write_text("x\n1\n2\n")
    program = Program(sys.executable, "-m", "benchmarks.speed.worker")
    try:
        doubling = Call("", "answer = [2 * d['x']]", limit=np.inf)
        assert program.measure(doubling, data, 0.01)[1] == [[2, 4]]
        with pytest.raises(Failure, match="ZeroDivisionError"):
            program.measure(Call("", "1 / 0", limit=np.inf), data, 0.01)
        with pytest.raises(TimeoutError):  # An endless loop passes its limit on any machine.
            program.measure(Call("", "while True: pass", limit=0.1), data, 0.01)
    finally:
        program.stop()
