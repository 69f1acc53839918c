"""Time each public call beside its peers, store the rows and rewrite docs/speed.md."""

import argparse
import re
import tempfile
from pathlib import Path
from subprocess import CalledProcessError
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.speed import Call, Row, Sample, highdim, parametric, practice, smoothing
from benchmarks.speed.install import install
from benchmarks.speed.programs import PROGRAMS, Answer, Failure
from benchmarks.speed.report import RESULTS, line, outcome, record_versions, write_page
from benchmarks.store import save

ROWS = [*parametric.ROWS, *smoothing.ROWS, *highdim.ROWS, *practice.ROWS]
ROUNDS = 3


def gap(ours: Answer, theirs: Answer, minimises: bool) -> float:
    """The largest relative difference. Vectors are sorted, as programs order terms differently."""
    if minimises:
        return ours[0][0] / theirs[0][0] - 1
    if not ours or [len(part) for part in ours] != [len(part) for part in theirs]:
        return np.inf
    gaps = []
    for pair in zip(ours, theirs, strict=True):
        a, b = np.sort(np.array(pair, dtype=float))
        gaps.append(np.max(abs(a - b) / np.maximum(abs(b), np.median(abs(b)))))
    return float(np.max(gaps))


def measure(row: Row, data: Path, peers: bool) -> pd.DataFrame:
    """A line for companion and for each peer: its status, its seconds and its gap from us."""

    def attempt(call: Call) -> tuple[dict[str, Any], Answer]:
        about: dict[str, Any] = {"software": call.software, "target": call.target}
        try:
            seconds, answer = PROGRAMS[call.software].measure(call, data, row.span)
        except TimeoutError:
            return about | {"status": "timed out", "seconds": call.limit}, []
        except Failure as failure:
            return about | {"status": "failed", "message": str(failure)[:160]}, []
        return about | {"status": "ok", "seconds": seconds}, answer

    ours, answer = attempt(row.ours)
    lines = [ours]
    for peer in row.peers if peers else ():
        theirs, their_answer = attempt(peer)
        if ours["status"] == theirs["status"] == "ok":
            theirs["gap"] = difference = gap(answer, their_answer, row.minimises)
            theirs["status"] = "ok" if difference <= peer.tolerance else "disagrees"
        lines.append(theirs)
    # A shared machine's speed drifts. Contests that this could decide are run again, in turns.
    close = [
        (call, found)
        for call, found in zip(row.peers, lines[1:], strict=False)
        if "gap" in found and found["seconds"] < 2 * call.target * ours["seconds"]
    ]
    for call, found in [(row.ours, ours), *close] * (ROUNDS - 1 if close else 0):
        found["seconds"] = min(found["seconds"], attempt(call)[0].get("seconds", np.inf))
    columns = ["software", "status", "seconds", "target", "gap", "message"]
    return pd.DataFrame(lines, columns=columns)


def write(sample: Sample, folder: Path, written: dict[str, Path]) -> Path:
    """Write a sample once, as the CSV file that every program reads."""
    identity = repr(sample.make)
    if identity not in written:
        path = folder / f"{len(written)}.csv"
        sample.make().round(9).to_csv(path, index=False, na_rep="NA")
        written[identity] = path
    return written[identity]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a pattern in 'job / sample'")
    parser.add_argument("--trial", action="store_true", help="print the times and store nothing")
    parser.add_argument("--alone", action="store_true", help="a trial without the peers")
    options = parser.parse_args()
    keys = [row.key for row in ROWS]
    chosen = [row for row in ROWS if re.search(options.filter, row.key, re.IGNORECASE)]
    if not chosen:
        parser.error(f"no row matches {options.filter!r}. They are:\n" + "\n".join(keys))
    stores = not (options.trial or options.alone)

    if not options.alone:
        install()
    if stores:
        record_versions()
    written: dict[str, Path] = {}
    with tempfile.TemporaryDirectory() as folder:
        try:
            for row in chosen:
                try:
                    data = write(row.sample, Path(folder), written)
                except (OSError, CalledProcessError):
                    print(f"{row.key}: skipped, because its data come with R's AER")
                    continue
                lines = measure(row, data, peers=not options.alone)
                print(" | ".join(line(row.key, lines).values()), flush=True)
                for _, program in (
                    lines.astype({"message": object}).fillna({"message": ""}).iterrows()
                ):
                    print(f"    {program['software']}: {outcome(program)} {program['message']}")
                if stores:
                    save(RESULTS, row.key, lines, order=keys)
                    write_page()
        finally:
            for running in PROGRAMS.values():
                running.stop()


if __name__ == "__main__":
    main()
