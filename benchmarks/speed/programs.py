"""Keep each program running in its own process, and time calls by that process's CPU clock."""

import json
import os
import queue
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

import psutil

from benchmarks.speed import Call
from benchmarks.speed.install import PYTHON, PYTHON_PACKAGES, RSCRIPT

LONG = 2.5  # a first call this long is not repeated: warming up is a small part of it
ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL", "NUMBA", "RAYON")}
HERE = Path(__file__).parent

Answer = list[list[float]]


class Failure(Exception):
    """The program could not start, raised an error or died."""


class Program:
    """A Python or R process that runs the code it is sent. It restarts after a time-out."""

    def __init__(self, *command: str | Path) -> None:
        self.command = command
        self.process: psutil.Popen | None = None

    def measure(self, call: Call, data: Path, span: float) -> tuple[float, Answer]:
        """Mean CPU seconds of a warm call, and its answer."""
        self.run(call.setup, load=str(data))
        start = self.clock()
        self.run(call.code, limit=call.limit)
        seconds, calls = self.clock() - start, 1
        if seconds < LONG:
            start, seconds, calls = self.clock(), 0.0, 0
            while seconds < span:
                batch = calls // 2 + 1
                self.run(call.code, times=batch)
                seconds, calls = self.clock() - start, calls + batch
        return seconds / calls, self.run("", report=True)

    def run(
        self, code: str, *, times: int = 1, report: bool = False, limit: float = 120, **load: str
    ) -> Answer:
        process, deadline = self.start(), self.clock() + limit
        process.stdin.write(self.encode({"code": code, "times": times, "report": report, **load}))
        process.stdin.flush()
        while self.clock() < deadline:
            try:
                reply = self.replies.get(timeout=0.1)
            except queue.Empty:
                continue
            if "error" in reply:
                if reply.get("fatal"):
                    self.stop()
                raise Failure(" ".join(reply["error"].split()))
            return reply["answer"]
        self.stop()
        raise TimeoutError

    def encode(self, request: dict[str, Any]) -> str:
        return json.dumps(request) + "\n"

    def clock(self) -> float:
        times = self.start().cpu_times()
        return times.user + times.system

    def start(self) -> psutil.Popen:
        if self.process is None:
            environment = os.environ | ONE_THREAD
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            try:
                self.process = psutil.Popen(
                    self.command, env=environment, text=True, stderr=subprocess.DEVNULL, **pipes
                )
            except OSError as error:
                raise Failure("not installed") from error
            self.replies: queue.Queue[dict[str, Any]] = queue.Queue()
            arguments = (self.process, self.replies)
            self.listener = threading.Thread(target=_listen, args=arguments, daemon=True)
            self.listener.start()
        return self.process

    def stop(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.listener.join()
            self.process.communicate()  # closes the pipes
            self.process = None


class Gretl(Program):
    """gretl's console, whose ``answer`` is a matrix with a column for each vector."""

    def encode(self, request: dict[str, Any]) -> str:
        lines = []
        if "load" in request:
            lines += [f'open "{request["load"]}" --quiet', "matrix answer = {}"]
            lines += ["set echo off", "set messages off", "set omp_num_threads 1"]
        if request["code"]:
            lines += [f"loop {request['times']} --quiet", request["code"], "endloop"]
        lines += [r'printf "\n@@ {\"answer\": ["']
        if request["report"]:
            lines += [
                "loop j = 1..cols(answer) --quiet",
                'printf "%s", j > 1 ? ",[" : "["',
                "loop i = 1..rows(answer) --quiet",
                'printf "%s%.15g", i > 1 ? "," : "", answer[i, j]',
                "endloop",
                'printf "]"',
                "endloop",
            ]
        return "\n".join([*lines, r'printf "]}\n"', "flush", ""])


def _listen(process: psutil.Popen, replies: queue.Queue[dict[str, Any]]) -> None:
    for line in process.stdout:
        if line.startswith("@@"):
            try:
                replies.put(json.loads(line[2:]))
            except ValueError:  # gretl's way of printing a missing value is not JSON
                replies.put({"error": "the answer is not all numbers"})
    replies.put({"error": "the program stopped", "fatal": True})


# In isolated mode each Python imports the companion that is installed in it.
_OURS = Program(sys.executable, "-I", HERE / "worker.py")
_PYTHON = Program(PYTHON, "-I", HERE / "worker.py")
_R = Program(RSCRIPT, "--vanilla", HERE / "worker.R")

PROGRAMS: dict[str, Program] = {
    **dict.fromkeys(["companion", "sandwich"], _OURS),
    **dict.fromkeys([*PYTHON_PACKAGES, "release"], _PYTHON),
    **dict.fromkeys(["R", "AER", "quantreg", "np", "KernSmooth"], _R),
    "gretl": Gretl("gretlcli", "--english", "--quiet", "--batch", "-"),
}
