"""When the plugin is on, and when it stays off."""

import os
import sys

import pytest

import qgemm.vllm
from support.doc_pages import find_block


def test_the_documented_switch():
    commands = find_block("README.md", "console").text
    assert commands == find_block("docs/guide/vllm.md", "console").text
    assert f"$ {qgemm.vllm.SWITCH}=1 vllm serve " in commands


def test_installing_it_changes_nothing(tool, monkeypatch):
    monkeypatch.delenv("VLLM_QGEMM", raising=False)
    script = (
        "import sys, qgemm.vllm; qgemm.vllm.register(); print({'vllm', 'torch'} & {*sys.modules})"
    )
    assert tool(sys.executable, "-c", script).stdout == "set()\n"


def test_another_value_of_the_switch_is_reported(monkeypatch, messages):
    monkeypatch.setenv("VLLM_QGEMM", "yes")
    qgemm.vllm.register()
    assert messages == ["qgemm stays off: expected VLLM_QGEMM to be 0 or 1, but got 'yes'"]


def test_it_stays_off_if_vllm_lacks_a_module(tool, tmp_path):
    (tmp_path / "vllm.py").touch()
    path = os.pathsep.join([str(tmp_path), os.environ["PYTHONPATH"]])
    environment = {**os.environ, "VLLM_QGEMM": "1", "PYTHONPATH": path}
    script = "import qgemm.vllm; qgemm.vllm.register()"
    assert "qgemm stays off" in tool(sys.executable, "-c", script, env=environment).stderr


def test_it_stays_off_if_a_method_has_other_parameters(plugin, monkeypatch, messages):
    from vllm.model_executor.layers.linear import LinearMethodBase

    from qgemm.vllm import _internals

    monkeypatch.setenv("VLLM_QGEMM", "1")
    monkeypatch.setattr(LinearMethodBase, "apply", lambda self, layer, x, x_scale, bias: None)
    monkeypatch.setattr(_internals, "install", lambda: pytest.fail("it is on"))
    plugin.register()
    (message,) = messages
    assert "interfaces differ" in message and "x_scale" in message
