"""Check that time and memory grow gently at ten times each large size; rewrite docs/speed.md."""

import argparse
import re
import time
import tracemalloc
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import companion as cp
from benchmarks.speed import Row, Sample, highdim, parametric, practice, smoothing
from benchmarks.speed.report import PAGE, duration
from benchmarks.speed.samples import confounded, curve, limited, panel
from benchmarks.store import FOLDER, load, markdown, replace_section, save

RESULTS = FOLDER / "growth.csv"
MEMORY = 10  # times the data


def yardstick(s: Sample) -> Row:
    """Plainly linear work. Its growth beyond ten shows the cost of outgrowing the CPU's cache."""
    return Row(
        "Yardstick: NumPy squares a copy",
        s,
        f"np.square(d[{list(s.columns)}].to_numpy(copy=True)).sum()",
    )


# The job, the family of samples, and the smaller sample's rows and regressors.
CASES: list[tuple[Callable[[Sample], Row], Callable[[int, int], Sample], int, int]] = [
    (yardstick, limited, 200_000, 10),
    (practice.absorbed, panel, 1_000_000, 5),
    (parametric.tobit, limited, 200_000, 10),
    (parametric.clad_default, limited, 50_000, 10),
    (parametric.two_step, limited, 100_000, 8),
    (parametric.heckit_ml, limited, 100_000, 8),
    (smoothing.cross_validated, curve, 200_000, 1),
    (smoothing.robinson, curve, 20_000, 3),
    (practice.discontinuity, curve, 200_000, 1),
    (highdim.double_selection, confounded, 5000, 500),
    (highdim.ridge, confounded, 5000, 500),
    (highdim.default, confounded, 5000, 10),
]


def measure(row: Row) -> dict[str, float]:
    """CPU seconds of a warm call, its peak allocation, and the bytes of the columns it names."""
    data = row.sample.make()
    named = data.columns.intersection(re.findall(r"\w+", f"{row.setup} {row.code}"))
    names: dict[str, Any] = {"d": data, "cp": cp, "np": np, "pd": pd}
    exec(row.setup, names)
    size = names["d"][named].memory_usage(index=False).sum()

    tracemalloc.start()  # it slows the call, so this one only warms up
    try:
        exec(row.code, dict(names))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    times: list[float] = []
    while sum(times) < 0.5:
        start = time.process_time()
        exec(row.code, dict(names))
        times.append(time.process_time() - start)
    return {"n": len(data), "seconds": min(times), "peak": peak, "data": size}


def line(key: str, sizes: pd.DataFrame) -> dict[str, str]:
    (job, sample), base, grown = key.split(" / "), sizes.iloc[0], sizes.iloc[1]
    growth, memory = grown["seconds"] / base["seconds"], grown["peak"] / grown["data"]
    allowed = grown["n"] * np.log(grown["n"]) / (base["n"] * np.log(base["n"]))
    over = [name for name, bad in (("time", growth > allowed), ("memory", memory > MEMORY)) if bad]
    return {
        "Job": job,
        "Sample": sample,
        "Time": duration(grown["seconds"]),
        "Growth": f"{growth:.1f}x",
        "n log n": f"{allowed:.1f}x",
        "Peak memory": f"{grown['peak'] / 1e6:,.0f} MB",
        "Times the data": f"{memory:.1f}",
        "Target": f"**over** in {' and '.join(over)}" if over else "met",
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.growth", description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a pattern in 'job / sample'")
    parser.add_argument("--trial", action="store_true", help="print the figures and store nothing")
    options = parser.parse_args()
    pairs = [(job(sample(n, k)), job(sample(10 * n, k))) for job, sample, n, k in CASES]
    keys = [grown.key for _, grown in pairs]
    chosen = [pair for pair in pairs if re.search(options.filter, pair[1].key, re.IGNORECASE)]
    if not chosen:
        parser.error(f"no row matches {options.filter!r}. They are:\n" + "\n".join(keys))

    warnings.simplefilter("ignore", cp.InferenceWarning)
    for base, grown in chosen:
        with threadpool_limits(1):
            sizes = pd.DataFrame([measure(base), measure(grown)])
        print(" | ".join(line(grown.key, sizes).values()), flush=True)
        if not options.trial:
            save(RESULTS, grown.key, sizes, order=keys)
            stored = load(RESULTS).groupby("key", sort=False)
            table = markdown(pd.DataFrame([line(str(key), rows) for key, rows in stored]))
            replace_section(PAGE, "growth", table)


if __name__ == "__main__":
    main()
