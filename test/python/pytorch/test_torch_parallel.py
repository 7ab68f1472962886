"""Column- and row-parallel linears, in two processes on the gloo back end."""

import subprocess
import sys

import pytest

import qgemm

torch = pytest.importorskip("torch")
qt = pytest.importorskip("qgemm.torch")


def make_weight(n, k):
    codes, zeros = torch.randint(16, (n, k)), torch.randint(16, (n, k // 16))
    scales = 2.0 ** torch.randint(-1, 2, (n, k // 16))
    data = (codes[:, ::2] | codes[:, 1::2] << 4).byte()
    q = qgemm.QuantizedTensor("uint4_1x16", data, scales, zero_points=zeros.byte())
    groups = torch.arange(k) // 16
    return q, (codes - zeros[:, groups]) * scales[:, groups]


def work(rank, meeting_place):
    """All sums are exact, so they do not depend on how they are split."""
    torch.distributed.init_process_group("gloo", f"file://{meeting_place}", rank=rank, world_size=2)
    torch.manual_seed(0)
    (up, w_up), (down, w_down) = make_weight(64, 32), make_weight(8, 64)
    x, up_bias, down_bias = (torch.randint(-2, 3, n).float() for n in [(2, 3, 32), (64,), (8,)])
    hidden = x @ w_up.T + up_bias

    column = qt.ColumnParallelLinear(up, up_bias)
    assert column.weight.shape == (32, 32)
    assert torch.equal(column(x), hidden.chunk(2, -1)[rank])
    assert torch.equal(qt.ColumnParallelLinear(up, up_bias, gather=True)(x), hidden)
    row = qt.RowParallelLinear(down, down_bias)
    assert torch.equal(row(column(x)), hidden @ w_down.T + down_bias)

    mlp = qt.GatedMLP(column, qt.ColumnParallelLinear(up), row, lambda gate, up: gate.relu() - up)
    assert torch.equal(mlp(x), (hidden.relu() - x @ w_up.T) @ w_down.T + down_bias)
    with pytest.raises(qgemm.Error, match="without input_order"):
        qt.RowParallelLinear(qt.Weight(down, torch.arange(64)))
    with pytest.raises(qgemm.Error, match="that need no communication"):
        qt.GatedMLP(row, row, None)
    torch.distributed.destroy_process_group()


def test_two_processes(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ":".join(sys.path))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    script = f"from {__name__} import work; work({{}}, {str(tmp_path / 'meeting')!r})"
    processes = [subprocess.Popen([sys.executable, "-c", script.format(rank)]) for rank in range(2)]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
