"""Does what a page's blocks say, in order, in a folder that looks like a checkout.

| Fence | Is |
| --- | --- |
| `sh` | Run. A command must succeed, or fail if it ends in `# fails` |
| `python` | Run, with the names that the page's earlier blocks have defined |
| `mlir` | Saved as FUNCTION.mlir. It must be one kernel that agrees with the evaluator |
| `mlir kernels` | Saved likewise. It must compile to PTX |
| `LANGUAGE output` | An excerpt of what the latest `sh` block printed |
| `LANGUAGE from=PATH` | An excerpt of that file |

A command or a Python block with the comment `# needs a GPU` gets the mock driver if there is none.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys

import qgemm
from support.doc_pages import ROOT, find_missing_line
from support.gemm_programs import count_launches

NEEDS_GPU = "# needs a GPU"
# These tests already run within `make test`, on a finished build.
_STAND_INS = {
    r"^make test\b": "make --dry-run test | grep pytest",
    r"^make(?= demo| &&)": "make --assume-old=build --assume-old=venv",
}


def split_commands(text):
    return re.split(r"(?<![\\|])\n", text.strip())


def make_checkout(folder, build_dir):
    """Copies what commands may change, and links to the build."""
    for name in ("examples", "scripts", "test"):
        if (ROOT / name).exists():
            shutil.copytree(
                ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__")
            )
    for name in ("Makefile", "pyproject.toml"):
        if (ROOT / name).exists():
            shutil.copy(ROOT / name, folder)
    (folder / "build").mkdir()
    for name in ("bin", "lib", "cmake_install.cmake"):
        (folder / "build" / name).symlink_to(build_dir / name)
    python = folder / ".venv/bin/python"
    python.parent.mkdir(parents=True)
    python.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
    python.chmod(0o755)


class Reader:
    def __init__(self, folder, mock=None):
        """`folder` is the current one. `mock` is the mock driver's environment, if it serves."""
        self.names, self.output = {}, ""
        self._folder, self._mock = folder, mock

    @classmethod
    def find_action(cls, block):
        if block.role == "output":
            return cls._match_output
        if block.role.startswith("from="):
            return cls._match_file
        actions = {
            ("sh", ""): cls._run_commands,
            ("python", ""): cls._run_python,
            ("mlir", ""): cls._run_program,
            ("mlir", "kernels"): cls._compile_kernels,
        }
        return actions.get((block.language, block.role))

    def follow(self, block):
        try:
            self.find_action(block)(self, block)
        except BaseException as error:
            error.add_note(f"in the block at {block}")
            raise

    def _execute(self, command, needs_gpu=False, fails=False):
        tools = [self._folder / "build/bin", self._folder / ".venv/bin", os.environ["PATH"]]
        environment = {**os.environ, "PATH": os.pathsep.join(map(str, tools))}
        # The jobs of an outer make are not this one's.
        environment.pop("MAKEFLAGS", None)
        process = subprocess.run(
            ["bash", "-o", "pipefail", "-c", command],
            env=environment | (self._mock if needs_gpu and self._mock else {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )
        assert process.returncode == fails, f"{command}\n{process.stdout[-4000:]}"
        return process.stdout

    def _run_commands(self, block):
        self.output = ""
        for command in split_commands(block.text):
            if command.startswith("make") and not (ROOT / "Makefile").exists():
                continue  # A release is already made.
            needs_gpu = NEEDS_GPU in command
            if needs_gpu and self._mock:
                # The mock runs no kernels, so it has no results to check.
                command = command.replace(" --check", "")
            for pattern, stand_in in _STAND_INS.items():
                command = re.sub(pattern, stand_in, command)
            self.output += self._execute(command, needs_gpu, command.endswith("# fails"))

    def _run_python(self, block):
        if NEEDS_GPU in block.text:
            # A process keeps the first driver that it loads.
            self._execute(shlex.join([sys.executable, "-c", block.text]), needs_gpu=True)
        else:
            exec(compile("\n" * block.line + block.text, ROOT / block.page, "exec"), self.names)

    def _save_program(self, block):
        path = self._folder / (re.search(r"\.func @(\w+)", block.text)[1] + ".mlir")
        path.write_text(block.text)
        return path

    def _compile_kernels(self, block):
        path = self._save_program(block)
        lower = f"qgemm-opt {path.name} --qgemm-lower-to-nvvm=chip=sm_90a"
        assert path.stem in self._execute(f"{lower} | qgemm-translate --emit-ptx")

    def _run_program(self, block):
        path = self._save_program(block)
        function = qgemm.compile(path, chip="sm_90a", backend="sim")
        assert count_launches(function.plan) == {1}
        assert not function.remarks
        report = self._execute(f"qgemm-run {path.name} --backend=sim --size=5 --check")
        assert "agrees with the evaluator" in report

    def _match_output(self, block):
        missing = find_missing_line(block.text, self.output)
        assert missing is None, f"the output lacks: {missing}"

    def _match_file(self, block):
        path = block.role.removeprefix("from=")
        missing = find_missing_line(block.text, (ROOT / path).read_text())
        assert missing is None, f"{path} lacks: {missing}"
