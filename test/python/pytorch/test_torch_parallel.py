"""Parallel linears and experts, in two processes on the gloo back end."""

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
    halves = qt.ColumnParallelLinear(up, up_bias, segments=2)
    assert torch.equal(halves(x), torch.cat(hidden.chunk(4, -1)[rank::2], -1))
    uneven = qt.ColumnParallelLinear(up, up_bias, gather=True, segments=[48, 16])
    assert torch.equal(uneven(x), hidden)
    row = qt.RowParallelLinear(down, down_bias)
    assert torch.equal(row(column(x)), hidden @ w_down.T + down_bias)

    mlp = qt.GatedMLP(column, qt.ColumnParallelLinear(up), row, lambda gate, up: gate.relu() - up)
    assert torch.equal(mlp(x), (hidden.relu() - x @ w_up.T) @ w_down.T + down_bias)
    order, scales = torch.randperm(64), 2.0 ** torch.randint(2, (64,))
    ordered = qt.RowParallelLinear(qt.Weight(down, order, scales))
    assert torch.equal(ordered(column(x)), (hidden * scales)[..., order] @ w_down.T)
    with pytest.raises(qgemm.Error, match="no gradient through a ColumnParallelLinear"):
        column(x.clone().requires_grad_()).sum().backward()
    with pytest.raises(qgemm.Error, match="that need no communication"):
        qt.GatedMLP(row, row, None)
    share_experts()
    torch.distributed.destroy_process_group()


def share_experts():
    (gate_up, w_gate_up), (down, w_down) = (
        zip(*(make_weight(n, 32) for _ in range(4)), strict=True) for n in (64, 8)
    )
    x, first, second = (torch.randint(-2, 3, n).float() for n in [(3, 32), (4, 64), (4, 8)])
    picks, weights = torch.tensor([[0, 1], [3, 0], [2, 3]]), 2.0 ** torch.randint(2, (3, 2))
    sums = torch.einsum("tk,tsnk->tsn", x, torch.stack(w_gate_up)[picks]) + first[picks]
    for interleave, (gate, up) in [
        (None, sums.chunk(2, -1)),
        (1, (sums[..., ::2], sums[..., 1::2])),
    ]:
        outputs = torch.einsum("tsh,tsnh->tsn", gate.relu() - up, torch.stack(w_down)[picks])
        expected = ((outputs + second[picks]) * weights[..., None]).sum(1)
        options = {"interleave": interleave, "gate_up_bias": first, "down_bias": second}
        whole = qt.QuantizedExperts(gate_up, down, lambda gate, up: gate.relu() - up, **options)
        for split in ("experts", "hidden"):
            share = qt.ParallelExperts(whole, split)
            assert 2 * share.gate_up_proj.numel() == whole.gate_up_proj.numel()
            assert torch.equal(share(x, picks, weights), expected)
            assert torch.equal(share(x[:1], picks[:1], weights[:1]), expected[:1])
            with pytest.raises(qgemm.Error, match="index from 0 to 3, but got 4"):
                share(x, picks + 1, weights)

    outputs = torch.einsum("tsh,tsnh->tsn", sums[..., :32].relu(), torch.stack(w_down)[picks])
    expected = (outputs * weights[..., None])[:, 0]
    ups, picks[:, 1] = [qgemm.shard(each, 0, 0, 2) for each in gate_up], -1
    options = {"gated": False, "empty_slots": True, "gate_up_bias": first[:, :32]}
    whole = qt.QuantizedExperts(ups, down, torch.relu, **options)
    for split in ("experts", "hidden"):
        assert torch.equal(qt.ParallelExperts(whole, split)(x, picks, weights), expected)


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
