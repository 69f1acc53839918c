"""Install the peers into a git-ignored folder, apart from the project's own environment."""

import shutil
import subprocess
import sys
from importlib.metadata import version

from benchmarks.store import ROOT

PEERS = (ROOT / "benchmarks/.peers").resolve()
RSCRIPT = PEERS / "r/bin/Rscript"
PYTHON = PEERS / "python/bin/python"

R_PACKAGES = ("AER", "quantreg", "np", "KernSmooth", "sandwich")
PYTHON_PACKAGES = ("statsmodels", "statspai", "DoubleML", "pyfixest", "rdrobust")
# Both sides get the same numerical libraries, so that a gap is never one of versions.
SHARED = ("numpy", "scipy", "scikit-learn")
RELEASE = "536e90c"  # the first release is the peer for jobs that no other program finishes


def install() -> None:
    """Install whatever is missing: R from conda-forge, Python peers by pip, gretl by apt."""
    names = [f"r-{name.lower()}" for name in (*R_PACKAGES, "jsonlite")]
    create = ["micromamba", "create", "-qy", "-p", str(PEERS / "r"), "-c", "conda-forge"]
    _once("r", names, [*create, *names])

    pins = [f"{name}=={version(name)}" for name in SHARED]
    venv = [sys.executable, "-m", "venv", str(PEERS / "python")]
    pip = [str(PYTHON), "-m", "pip", "install", "-q", *pins]
    release = f"git+{ROOT.as_uri()}@{RELEASE}"
    _once("python", [*PYTHON_PACKAGES, *pins, RELEASE], venv, [*pip, *PYTHON_PACKAGES, release])

    if not shutil.which("gretlcli"):
        _attempt("gretl", ["apt-get", "install", "-qy", "--no-install-recommends", "gretl"])


def _once(name: str, contents: list[str], *commands: list[str]) -> None:
    stamp = PEERS / name / "installed-by"
    if stamp.exists() and stamp.read_text() == repr(contents):
        return
    print(f"Installing the {name} peers in {stamp.parent}", flush=True)
    if all(_attempt(name, command) for command in commands):
        stamp.write_text(repr(contents))


def _attempt(name: str, command: list[str]) -> bool:
    try:
        subprocess.run(command, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"Could not install {name}; its rows will show as failed. {error}", file=sys.stderr)
        return False
    return True
