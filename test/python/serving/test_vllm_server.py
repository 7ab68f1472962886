"""`vllm serve` with and without the switch, on the checkpoint that QGEMM_TEST_VLLM_MODEL names."""

import importlib.metadata
import importlib.util
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import tomllib
import urllib.request
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest

MODEL = os.environ.get("QGEMM_TEST_VLLM_MODEL")
GROUP = "vllm.general_plugins"
TEXT = (
    "The river rises in the hills to the north of the town and flows south for about forty miles "
    "before it reaches the sea. In the nineteenth century it drove a dozen mills, most of which "
    "ground corn, although two made paper. Only one of them is still standing, and it is now a "
    "museum. Each spring, salmon swim upstream to lay their eggs in the gravel, and people gather "
    "on the old stone bridge to watch them leap over the weir. The capital of France is"
)
# In nats. Both sides round every activation to bf16, and at different places.
MEAN_BOUND, WORST_BOUND = 0.05, 0.3

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(
        not MODEL or not importlib.util.find_spec("vllm"), reason="no vllm or model"
    ),
]


def declare_entry_point(folder):
    """As installing the wheel does."""
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    (record := folder / "qgemm-0.dist-info").mkdir()
    (record / "METADATA").write_text("Name: qgemm\nVersion: 0\n")
    target = project["entry-points"][GROUP]["qgemm"]
    (record / "entry_points.txt").write_text(f"[{GROUP}]\nqgemm = {target}\n")


class Server:
    def __init__(self, folder, name, **variables):
        # It takes the server many seconds to bind, in which others must not get this port.
        self._holder = socket.socket()
        self._holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._holder.bind(("127.0.0.1", 0))
        self._port = self._holder.getsockname()[1]
        self.log = folder / f"{name}.log"
        self.kernels = folder / name
        options = {
            "host": "127.0.0.1",
            "port": self._port,
            "served-model-name": "model",
            "max-model-len": 256,
            "max-num-seqs": 4,
            "gpu-memory-utilization": 0.01,
            "kv-cache-memory-bytes": 1 << 27,
            "attention-backend": "TRITON_ATTN",
        }
        command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", MODEL]
        command += ["--no-enable-prefix-caching", *(f"--{k}={v}" for k, v in options.items())]
        environment = os.environ | {
            **variables,
            "VLLM_HOST_IP": "127.0.0.1",
            "VLLM_NO_USAGE_STATS": "1",
            "GLOO_SOCKET_IFNAME": "lo",
            "QGEMM_CACHE_DIR": str(self.kernels),
            "PYTHONPATH": f"{os.environ['PYTHONPATH']}{os.pathsep}{folder}",
        }
        with self.log.open("w") as log:
            self._process = subprocess.Popen(
                command, env=environment, stdout=log, stderr=log, process_group=0
            )

    def request(self, path, body=None):
        data, headers = body and json.dumps(body).encode(), {"Content-Type": "application/json"}
        request = urllib.request.Request(f"http://127.0.0.1:{self._port}/{path}", data, headers)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return json.load(direct.open(request, timeout=120))

    def wait(self):
        for _ in range(1200):
            assert self._process.poll() is None, self.log.read_text()[-8000:]
            with suppress(OSError):
                self.request("v1/models")
                return self
            time.sleep(0.5)
        pytest.fail("the server did not start")

    def complete(self, prompt, tokens):
        body = {"model": "model", "prompt": prompt, "max_tokens": tokens, "temperature": 0}
        answer = self.request("v1/completions", body | {"echo": True, "logprobs": 0})
        return answer["choices"][0]

    def close(self):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._holder.close()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("servers")
    if "qgemm" not in importlib.metadata.entry_points(group=GROUP).names:
        declare_entry_point(folder)
    return folder


@pytest.fixture(scope="module")
def servers(folder):
    """They start side by side. The development mode adds the route for reloading."""
    with (
        closing(Server(folder, "usual", VLLM_QGEMM="0")) as usual,
        closing(Server(folder, "ours", VLLM_QGEMM="1", VLLM_SERVER_DEV_MODE="1")) as ours,
    ):
        yield usual.wait(), ours.wait()


def test_the_same_server_gives_the_same_log_probabilities(servers):
    usual, ours = servers
    compiled = sorted(ours.kernels.rglob("*.zip"))
    # Ours decodes, in CUDA graphs, and the usual one scores that text.
    found = ours.complete(TEXT, 24)
    wanted = usual.complete(found["text"], 1)
    for words in (1, 3, 20):
        ours.complete([" ".join(TEXT.split()[:words])] * 3, 2)

    assert found["logprobs"]["tokens"] == wanted["logprobs"]["tokens"][:-1]
    scores = found["logprobs"]["token_logprobs"][1:], wanted["logprobs"]["token_logprobs"][1:-1]
    errors = np.abs(np.subtract(*scores))
    print(f"{len(errors)} tokens differ by {errors.mean():.4f}, at most by {errors.max():.4f}")
    print(f"Their mean is {np.mean(scores[0]):.4f}. The text goes on: {found['text'][len(TEXT) :]}")
    assert errors.mean() < MEAN_BOUND and errors.max() < WORST_BOUND
    assert "qgemm took" in ours.log.read_text() and "qgemm leaves" not in ours.log.read_text()
    assert "qgemm took" not in usual.log.read_text()
    # Nothing was compiled during a request.
    assert compiled and compiled == sorted(ours.kernels.rglob("*.zip"))


def test_cuda_graphs_see_reloaded_weights(servers, tmp_path):
    from safetensors.torch import load_file, save_file

    def score_after_reloading(folder):
        kwargs = {"weights_path": str(folder)}
        ours.request("collective_rpc", {"method": "reload_weights", "kwargs": kwargs})
        return ours.complete("The river", 8)["logprobs"]["token_logprobs"]

    changed = shutil.copytree(MODEL, tmp_path / "changed")
    for path in changed.glob("*.safetensors"):
        tensors = load_file(path).items()
        save_file({name: t * 1.1 if "scale" in name else t.clone() for name, t in tensors}, path)
    _, ours = servers
    first = ours.complete("The river", 8)["logprobs"]["token_logprobs"]
    assert score_after_reloading(changed)[-1] != first[-1]
    assert score_after_reloading(MODEL) == first


def test_a_batch_invariant_answer_does_not_depend_on_the_others(folder):
    with closing(Server(folder, "invariant", VLLM_QGEMM="1", VLLM_BATCH_INVARIANT="1")) as server:
        alone = server.wait().complete("The river", 16)
        together = server.complete(["The river", TEXT, TEXT[:99], TEXT[:300]], 16)
    assert alone["logprobs"]["token_logprobs"] == together["logprobs"]["token_logprobs"]
    assert "qgemm took" in server.log.read_text()
