"""Lets a second run of pytest, with more packages, do only what the first has not."""

import json


class PassedList:
    def __init__(self, path, is_worker):
        self._path, self._is_worker = path, is_worker
        self._passed = set(json.loads(path.read_text() or "[]") if path.exists() else [])

    def pytest_collection_modifyitems(self, config, items):
        config.hook.pytest_deselected(items=[x for x in items if x.nodeid in self._passed])
        items[:] = [x for x in items if x.nodeid not in self._passed]

    def pytest_runtest_logreport(self, report):
        if report.when == "call" and report.passed:
            self._passed.add(report.nodeid)

    def pytest_sessionfinish(self):
        if not self._is_worker:
            self._path.write_text(json.dumps(sorted(self._passed)))
