"""Configuration of the lit tests: every .mlir and .test file below this folder."""

import os
import sys
from pathlib import Path

import lit.formats

config.name = "qgemm"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs"]
config.test_source_root = str(Path(__file__).parent)
config.test_exec_root = str(Path(config.qgemm_build_dir, "test", "lit"))
config.environment["PATH"] = os.pathsep.join(
    [str(Path(config.qgemm_build_dir, "bin")), config.llvm_tools_dir, os.environ["PATH"]]
)
config.substitutions.append(("%examples", str(Path(__file__).parents[2] / "examples")))
config.substitutions.append(("%python", sys.executable))
