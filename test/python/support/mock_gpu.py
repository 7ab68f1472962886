"""The mock CUDA driver of test/unit/Runtime, as tests use it."""

import json


class MockGpu:
    def __init__(self, build_dir, folder):
        self._log = folder / "driver.jsonl"
        self._log.touch()
        self.environment = {
            "QGEMM_CUDA_DRIVER": str(build_dir / "lib/libqgemm_mock_driver.so"),
            # The mock learns a kernel's parameters from its PTX.
            "QGEMM_PTXAS": "",
            "MOCK_LOG": str(self._log),
        }

    def calls(self, name=None):
        """The driver's calls so far, as dictionaries."""
        calls = map(json.loads, self._log.read_text().splitlines())
        return [call for call in calls if name in (None, call["call"])]

    def names(self):
        return [call["call"] for call in self.calls()]
