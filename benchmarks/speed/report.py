"""Judge the stored times and write them into docs/speed.md."""

import platform
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from benchmarks.speed.install import PYTHON, PYTHON_PACKAGES, R_PACKAGES, RSCRIPT, SHARED
from benchmarks.store import FOLDER, ROOT, load, markdown, replace_section

RESULTS = FOLDER / "speed.csv"
PAGE = ROOT / "docs/speed.md"


def duration(seconds: float) -> str:
    value, unit = (seconds, "s") if seconds >= 0.995 else (seconds * 1000, "ms")
    return f"{float(f'{value:.2g}'):g} {unit}"


def line(key: str, lines: pd.DataFrame) -> dict[str, str]:
    """One row of the table: companion against the peer over which its target is hardest to meet."""
    job, sample = key.split(" / ")
    ours = lines.iloc[0]
    peers = lines.iloc[1:]
    timed = peers[peers["status"].isin(["ok", "timed out"])]
    row = {"Job": job, "Sample": sample, "companion": outcome(ours)}
    if ours["status"] != "ok":
        return row | {"Peer": "", "Speed-up": "", "Target": "**failed**"}
    if timed.empty:
        verdict = "no peer" if peers.empty else "**no peer agrees**"
        return row | {"Peer": "", "Speed-up": "", "Target": verdict}

    peer = timed.iloc[np.argmin(timed["seconds"] / timed["target"])]
    ratio = peer["seconds"] / ours["seconds"]
    bound = "over " if peer["status"] == "timed out" else ""
    verdict = "met" if ratio >= peer["target"] else "**missed**"
    return row | {
        "Peer": f"{peer['software']} {outcome(peer)}",
        "Speed-up": f"{bound}{float(f'{ratio:.2g}'):g}x",
        "Target": f"{peer['target']:.2g}x, {verdict}",
    }


def outcome(measured: pd.Series) -> str:
    if measured["status"] == "failed":
        return "failed"
    time = duration(measured["seconds"])
    if measured["status"] == "disagrees":
        by = f" by {measured['gap']:.1%}" if measured["gap"] < np.inf else ""
        return f"{time} (differs{by}, not counted)"
    return time if measured["status"] == "ok" else f"stopped at {time}"


def write_page() -> None:
    groups = load(RESULTS).groupby("key", sort=False)
    table = pd.DataFrame([line(str(key), lines) for key, lines in groups])
    met = table["Target"].str.endswith(", met").sum()
    summary = f"Of {len(table)} rows, {met} meet their target."
    replace_section(PAGE, "speed", f"{summary}\n\n{markdown(table)}")


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    memory = psutil.virtual_memory().total / 2**30
    processor = model[1] if model else platform.processor()
    return f"{processor}, {psutil.cpu_count()} cores, {memory:.0f} GB, {platform.system()}"


def record_versions() -> None:
    def python(*names: str) -> str:
        listed = f"(f'{{name}} {{version(name)}}' for name in {names})"
        return f"from importlib.metadata import version; print(*{listed}, sep=', ')"

    r = (
        f"names <- c{R_PACKAGES}; versions <- sapply(names, packageDescription, fields = 'Version')"
        "; cat(paste('R', getRversion()), paste(names, versions), sep = ', ')"
    )
    ours = _first_line(sys.executable, "-c", python(*SHARED, "pandas", "formulaic"))
    items = [
        hardware(),
        f"Python {platform.python_version()}, {ours}",
        _first_line(PYTHON, "-c", python(*PYTHON_PACKAGES)),
        _first_line(RSCRIPT, "-e", r),
        _first_line("gretlcli", "--version"),
    ]
    replace_section(PAGE, "versions", " ".join(f"{item}." for item in items if item))


def _first_line(*command: str | Path) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True).stdout.split("\n")[0]
    except OSError:
        return ""
