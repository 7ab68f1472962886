"""Compiles the cases' schedules into the disk cache, in processes that may fail one by one."""

import contextlib
import json
import multiprocessing
import os
import re
import shlex
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from multiprocessing.pool import Pool
from pathlib import Path

import qgemm
from cost_model.cases import Case, Choosing, list_schedules
from cost_model.timings import Record

# Shapes that are compiled at a time, and that may wait for the GPU.
SHAPES_AT_ONCE, SHAPES_AHEAD = 3, 8
SECONDS_FOR_SHAPE = 40
POLL_SECONDS = 0.05
LOG_VARIABLE = "QGEMM_PTXAS_LOG"


def wrap_ptxas(folder: Path) -> None:
    """Makes qgemm use a ptxas that logs registers and spills, if there is a ptxas."""
    usual = ["ptxas", os.environ.get("CUDA_HOME", "") + "/bin/ptxas"]
    names = [os.environ["QGEMM_PTXAS"]] if "QGEMM_PTXAS" in os.environ else usual
    if ptxas := next(filter(None, map(shutil.which, names)), None):
        wrapper = folder / "ptxas"
        log = f'"${{{LOG_VARIABLE}:-/dev/null}}"'
        wrapper.write_text(f'#!/bin/sh\nexec {shlex.quote(ptxas)} -v "$@" 2>>{log}\n')
        wrapper.chmod(0o700)
        # The folder may not allow programs.
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            subprocess.run([wrapper, "--version"], check=True)
            os.environ["QGEMM_PTXAS"] = str(wrapper)


def read_log(log: str) -> Record:
    def find_most(pattern: str) -> int | None:
        return max(map(int, re.findall(pattern, log)), default=None)

    return {
        "registers": find_most(r"Used (\d+) registers"),
        "spills": find_most(r"(\d+) bytes spill stores"),
        # Such as that it has serialized the wgmma instructions.
        "notes": sorted(set(re.findall(r"C75\d\d", log))),
    }


def compile_schedule(case: Case, schedule: str, folder: Path) -> Record:
    log = folder / f"{os.getpid()}.log"
    log.write_text("")
    os.environ[LOG_VARIABLE] = str(log)
    try:
        qgemm.compile(case.make_kernel(dynamic=True).program.with_schedule(schedule).text)
    except qgemm.Error as error:
        return {"schedule": schedule, "problem": f"{error}\n{log.read_text()}".strip()[:500]}
    return {"schedule": schedule, **read_log(log.read_text())}


def _supply_case(pool: Pool, case: Case, choosing: Choosing, folder: Path) -> list[Record]:
    deadline = time.monotonic() + SECONDS_FOR_SHAPE
    schedules = pool.apply_async(list_schedules, (case, choosing)).get(SECONDS_FOR_SHAPE)
    started = [pool.apply_async(compile_schedule, (case, each, folder)) for each in schedules]
    for each in started:
        each.wait(max(deadline - time.monotonic(), 0))
    return [
        each.get() if each.ready() else {"schedule": schedule, "problem": "compiling did not end"}
        for schedule, each in zip(schedules, started, strict=True)
    ]


def list_ready(folder: Path) -> list[Path]:
    """Each file has a case and its compiled schedules. Whoever has timed them removes it."""
    return sorted(folder.glob("*.case"))


def supply(
    cases: Iterator[Case], choosing: Choosing, folder: Path, jobs: int, deadline: float
) -> None:
    """This process must use neither the GPU nor the compiler, since it forks."""
    numbered, lock = enumerate(cases), threading.Lock()

    def work() -> None:
        while time.monotonic() < deadline and not (folder / "done").exists():
            if len(list_ready(folder)) >= SHAPES_AHEAD:
                time.sleep(POLL_SECONDS)
                continue
            with lock:
                number, case = next(numbered, (0, None))
            if case is None:
                return
            try:
                schedules = _supply_case(pool, case, choosing, folder)
            except Exception as error:
                print(f"Skipped: {case}: {error!r}", file=sys.stderr, flush=True)
                continue
            draft = folder / f"{number:06}.draft"
            draft.write_text(json.dumps({"case": case, "schedules": schedules}))
            draft.rename(draft.with_suffix(".case"))

    with multiprocessing.get_context("fork").Pool(jobs) as pool:
        threads = [threading.Thread(target=work, daemon=True) for _ in range(SHAPES_AT_ONCE)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))
        (folder / "done").touch()
