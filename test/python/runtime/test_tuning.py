"""The tuner, on the mock GPU, and how the compiler reads what it stores."""

import json
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import qgemm
from support.mock_gpu import MockGpu

CHIP = "sm_90a"


def linear(m=256, n=256, schedule="", name="linear", attributes="", kind="f16"):
    x, w, y = f"tensor<{m}x512x{kind}>", f"tensor<{n}x512x{kind}>", f"tensor<{m}x{n}xf32>"
    return f"""func.func @{name}(%x: {x}, %w: {w}) -> {y} attributes {{{attributes}}} {{
  %y = qgemm.matmul %x, %w {{{schedule and "qgemm.schedule = " + schedule}}} : {x}, {w} -> {y}
  return %y : {y}
}}
"""


def compile(text, **options):
    return qgemm.compile(text, CHIP, "sim", **options)


def list_schedules(text, **options):
    return qgemm.tune(text, chip=CHIP, list_only=True, progress=None, **options)


def pick(schedule):
    """The number by which the mock knows the kernel of `linear` with that schedule."""
    ptx = compile(linear(schedule=schedule)).ptx.encode()
    return str(sum(place * byte for place, byte in enumerate(ptx, 1)) % 2**32)


def entries(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture(scope="module")
def candidates():
    """The default schedule of `linear`, and the next two."""
    return [each["schedule"] for each in list_schedules(linear())[0]["candidates"][:3]]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tuning.jsonl"


@pytest.fixture(scope="module")
def mock(build_dir, tmp_path_factory):
    """The environment of a child process whose mock kernels all give one result."""
    variables = MockGpu(build_dir, tmp_path_factory.mktemp("mock")).environment
    del variables["MOCK_LOG"]
    return {**os.environ, **variables, "MOCK_PATTERN": "1"}


@pytest.fixture
def tune(tool, mock, path):
    def run(text, *flags, limit=1, check=True, **variables):
        flags = [f"--output={path}", f"--limit={limit}", *flags]
        env = {name: value for name, value in {**mock, **variables}.items() if value is not None}
        return tool("qgemm-tune", "-", *flags, input=text, check=check, env=env)

    return run


@pytest.fixture(scope="module")
def tuned_line(tool, mock, tmp_path_factory, candidates):
    """An entry that gives `linear` its second schedule."""
    path = tmp_path_factory.mktemp("tuned") / "tuning.jsonl"
    env = {**mock, "MOCK_FAST": pick(candidates[1])}
    tool("qgemm-tune", "-", f"--output={path}", "--limit=2", input=linear(), env=env)
    return path.read_text()


def chosen(text, path):
    function = compile(text, tuning=path)
    return [matmul["schedule"] for matmul in function.schedules], function.remarks


def test_listing_needs_no_gpu(tool, no_driver, candidates):
    lines = tool("qgemm-tune", "-", "--list", input=linear()).stdout.splitlines()
    assert lines[0] == f"linear: {len(lines) - 1} schedules, the default first"
    assert [line.strip() for line in lines[1:4]] == candidates
    assert len(set(lines)) == len(lines)
    assert compile(linear()).schedules[0]["schedule"] == candidates[0]


@pytest.mark.parametrize("m", [5, 130])
def test_listed_schedules_give_the_right_result(m, device_backend):
    x, w = (np.random.default_rng(n).integers(-4, 5, (n, 512)).astype(np.float16) for n in (m, 72))
    schedules = [each["schedule"] for each in list_schedules(linear(m, 72))[0]["candidates"]]
    assert len(schedules) > 4
    for schedule in schedules[:: len(schedules) // 4]:
        found = qgemm.compile(linear(m, 72, schedule), CHIP, device_backend)(x, w)
        np.testing.assert_array_equal(found, x.astype(np.float64) @ w.T, err_msg=schedule)


def test_the_fastest_is_stored(tuned_line, candidates):
    entry = json.loads(tuned_line)
    assert (entry["format"], entry["version"]) == ("qgemm.tuning", 1)
    assert entry["schedules"] == [candidates[1]]
    assert entry["notes"]["microseconds"] == pytest.approx(3)
    assert entry["notes"]["default_microseconds"] == pytest.approx(5)


def test_the_default_wins_a_tie(tune, path):
    assert "best: the default" in tune(linear(), limit=2).stdout
    assert entries(path)[0]["schedules"] == [""]


def test_a_wrong_result_never_wins(tune, path, candidates):
    kernel = pick(candidates[1])
    output = tune(linear(), limit=2, MOCK_FAST=kernel, MOCK_WRONG=kernel).stdout
    assert f"rejected  {candidates[1]}: result 0 differs from the default schedule's" in output
    assert entries(path)[0]["schedules"] == [""]


UNPROVEN = {"MOCK_CAPABILITY": "100"}


@pytest.mark.parametrize(
    ("variables", "reason"),
    [
        ({"MOCK_WRONG": "qgemm_probe"}, "so the portable kernels run instead"),
        ({"QGEMM_PORTABLE": "1"}, "QGEMM_PORTABLE replaces"),
    ],
)
def test_a_default_that_would_not_run_is_not_timed(tune, path, variables, reason):
    output = tune(linear(), **UNPROVEN, **variables).stdout
    assert re.fullmatch(f"linear: left alone, since .*{reason}.*\n", output)
    assert entries(path) == []


def test_a_candidate_whose_probe_fails_is_not_timed(tune, path):
    text = linear(m=4)
    assert "tcgen05" not in qgemm.compile(text, "sm_100a", "sim").schedules[0]["schedule"]
    assert re.search(r" us  #qgemm.schedule<atom = tcgen05", tune(text, **UNPROVEN).stdout)
    output = tune(text, "--force", **UNPROVEN, MOCK_WRONG="qgemm_probe").stdout
    assert re.search("rejected  #qgemm.schedule<atom = tcgen05.* portable kernels run", output)
    assert not re.search(r" us  #qgemm.schedule<atom = tcgen05", output)
    assert entries(path)[0]["schedules"] == [""]


def test_results_that_prove_nothing_are_refused(tune, path):
    assert "all equal or not finite" in tune(linear(), check=False, MOCK_PATTERN=None).stderr
    assert entries(path) == []


def test_a_fault_ends_the_run_and_keeps_what_was_done(tune, path, candidates):
    text = linear(n=128, name="first") + linear()
    run = tune(text, limit=2, check=False, MOCK_FAULT=pick(candidates[1]))
    assert run.returncode == 1
    assert f"the GPU has stopped after {candidates[1]}" in run.stderr
    assert [entry["notes"]["for"] for entry in entries(path)] == ["first"]

    assert "first: already tuned" in tune(text).stdout
    assert [entry["notes"]["for"] for entry in entries(path)] == ["first", "linear"]


def test_tuning_again_replaces_only_its_own_entry(tune, path, tuned_line):
    others = ['{"format":"qgemm.tuning","version":2,"new":1}', tuned_line[:70]]
    path.write_text("\n".join([others[0], tuned_line.strip(), others[1]]))
    path.chmod(0o640)
    assert f"{path}:3:1: warning: ignoring this line" in tune(linear(), "--force").stdout
    *kept, new = path.read_text().splitlines()
    assert kept == others
    assert json.loads(new)["schedules"] == [""]
    assert path.stat().st_mode & 0o777 == 0o640
    assert [each.name for each in path.parent.glob("tuning*")] == [path.name]


def test_runs_share_a_file(tune, path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: tune(linear(n=n)), (64, 128, 192, 256)))
    assert len({entry["key"] for entry in entries(path)}) == 4


def test_each_range_of_rows_is_tuned_apart(tune, path):
    text = linear("?", attributes="qgemm.dispatch = array<i64: 8, 64>")
    assert "linear, 9 to 64 rows" in tune(text, "--rows=16,20").stdout
    assert [entry["notes"]["sizes"] for entry in entries(path)] == [[20]]

    before = compile(text).schedules
    other = list_schedules(text, rows=20)[0]["candidates"][1]["schedule"]
    path.write_text(json.dumps({**entries(path)[0], "schedules": [other]}))
    assert chosen(text, path) == ([before[0]["schedule"], other, before[2]["schedule"]], [])
    assert [matmul["range"]["most"] for matmul in before] == [8, 64, None]
    assert compile(text, tuning=path).ptx != compile(text).ptx


def test_a_tuned_range_keeps_its_kernel(tune, path):
    text = linear("?", attributes="qgemm.dispatch = 1")
    assert "linear, 17 to 32 rows" in tune(text, "--rows=20").stdout
    other = list_schedules(text, rows=20)[0]["candidates"][1]["schedule"]
    path.write_text(json.dumps({**entries(path)[0], "schedules": [other]}))
    tuned = {each["schedule"]: each["range"] for each in compile(text, tuning=path).schedules}
    assert (tuned[other]["least"], tuned[other]["most"]) == (17, 32)
    assert len(compile(text).schedules) == 1


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"schedule": "#qgemm.schedule<rows = 64>"}, "it has a schedule of its own"),
        ({"attributes": "qgemm.batch_invariant"}, "it is batch-invariant"),
    ],
)
def test_what_is_left_alone(tune, path, options, reason):
    assert tune(linear(**options)).stdout == f"linear: left alone, since {reason}\n"
    assert entries(path) == []


def test_every_way_to_name_the_file(tool, path, tuned_line, candidates, monkeypatch):
    path.write_text(tuned_line)
    default, tuned = (compile(linear(schedule=each)).ptx for each in candidates[:2])
    assert default != tuned

    def lower(option=""):
        lowered = tool("qgemm-opt", f"--qgemm-lower-to-nvvm={option}", input=linear()).stdout
        return tool("qgemm-translate", "--emit-ptx", input=lowered).stdout

    assert compile(linear(), tuning=path).ptx == lower(f"tuning={path}") == tuned
    assert compile(linear()).ptx == default
    monkeypatch.setenv("QGEMM_TUNING", str(path))
    assert compile(linear()).ptx == lower() == tuned
    assert compile(linear(), tuning="").ptx == lower('tuning=""') == default
    assert candidates[1] in tool("qgemm-opt", "--qgemm-apply-tuning", input=linear()).stdout


def test_what_the_key_depends_on(path, tuned_line, candidates):
    path.write_text(tuned_line)
    renamed = "\n\n" + linear(name="other").replace("%x", "%input")
    assert chosen(renamed, path) == ([candidates[1]], [])
    for text in linear(kind="bf16"), linear(n=512), linear(attributes="qgemm.batch_invariant"):
        assert chosen(text, path) == chosen(text, "")
    assert qgemm.compile(linear(), "sm_80", "sim", tuning=path).remarks == (
        qgemm.compile(linear(), "sm_80", "sim").remarks
    )


@pytest.mark.parametrize(
    ("line", "warning"),
    [
        ('{"format": "qgemm.tun', "expected JSON"),
        ("\0\xff", "expected JSON"),
        pytest.param("[" * 100000, "expected at most 256 brackets", id="deep"),
        ('{"format": "qgemm.tuning", "version": 2}', "expected version 1 of qgemm.tuning"),
        ('{"format": "qgemm.tuning", "version": 1, "key": 4}', "expected string at entry.key"),
    ],
)
def test_a_damaged_line_costs_nothing_else(path, tuned_line, candidates, line, warning):
    path.write_text(f"{line}\n{tuned_line}", encoding="latin-1")
    schedules, [remark] = chosen(linear(), path)
    assert schedules == [candidates[1]]
    assert remark.startswith(f"{path}:1:1: warning: ignoring this line")
    assert warning in remark


@pytest.mark.parametrize(
    ("schedules", "warning"),
    [
        (["#qgemm.schedule<atom = wgmma, rows = 128, columns = 128, stages = 15>"], "not fit"),
        (["#qgemm.schedule<colour = 3>"], "expected a schedule"),
        (["#qgemm.schedule<rows = 7>"], "expected a schedule"),
        (["4 : i32"], "expected a schedule"),
        ([], "expected 1 schedules, but got 0"),
    ],
)
def test_a_stale_entry_gives_way(path, tuned_line, candidates, schedules, warning, capfd):
    path.write_text(json.dumps({**json.loads(tuned_line), "schedules": schedules}))
    found, [remark] = chosen(linear(), path)
    assert found == [candidates[0]]
    assert remark.startswith(f"{path}:1:1: warning: ignoring the tuned schedules of 'linear'")
    assert warning in remark
    assert capfd.readouterr().err == ""


def test_a_missing_file(tool, path, monkeypatch):
    with pytest.raises(qgemm.Error, match="cannot read the file"):
        compile(linear(), tuning=path)
    run = tool("qgemm-opt", f"--qgemm-apply-tuning=file={path}", input=linear(), check=False)
    assert run.returncode == 1
    assert "error: cannot read the tuned schedules" in run.stderr

    monkeypatch.setenv("QGEMM_TUNING", str(path))
    with pytest.warns(UserWarning, match="ignoring QGEMM_TUNING"):
        compile(linear())
    assert "warning: cannot read" in tool("qgemm-opt", "--qgemm-apply-tuning", input="").stderr


def test_bad_requests(tool, tune, path):
    def refusal(text, *flags):
        run = tune(text, *flags, check=False)
        assert run.returncode == 1
        return run.stderr

    assert "but got 'f'" in refusal(linear(), "--function=f")
    assert "expected 1 or more rows, but got 0" in refusal(linear(), "--rows=0")
    assert "expected a function with a matmul, but got none" in refusal("")
    assert "<stdin>:1:1: error:" in refusal("nonsense")
    assert "expected --output" in tool("qgemm-tune", "-", input="", check=False).stderr
    path.write_text("precious")
    assert refusal(linear()).startswith(f"{path}: error: expected a file of tuned schedules")
    assert path.read_text() == "precious"
    path.unlink()
    path.mkdir()
    assert "cannot write the file" in refusal(linear())
    with pytest.raises(qgemm.Error, match="expected limit to be a positive integer"):
        list_schedules(linear(), limit=0)


def test_python_tunes_and_can_be_interrupted(mock, path):
    # A shell's background jobs inherit an ignored SIGINT, so the script asks for the usual one.
    script = (
        "import signal, sys, qgemm; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "qgemm.tune(sys.argv[1], sys.argv[2], limit=2)"
    )
    command = [sys.executable, "-c", script, linear(n=128, name="first") + linear(), path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=mock) as process:
        next(line for line in process.stderr if line.startswith("linear:"))
        process.send_signal(signal.SIGINT)
        assert process.stderr.read().endswith("KeyboardInterrupt\n")
    assert [entry["notes"]["for"] for entry in entries(path)] == ["first"]


def test_generated_programs_are_recorded_for_tuning(tune, path, tmp_path, monkeypatch):
    monkeypatch.setenv("QGEMM_RECORD", str(tmp_path / "programs"))
    for n in (40, 56):
        w = qgemm.quantize(np.ones((n, 256), np.float32), "int4_1x32_f16", backend="eval")
        qgemm.linear(np.ones((1, 256), np.float16), w, backend="eval", chip=CHIP)
    programs = sorted((tmp_path / "programs").iterdir())
    assert len(programs) == 2

    run = tune("nonsense", *programs, "--rows=1", check=False)
    assert (run.returncode, run.stderr.count("error")) == (1, 1)
    assert len(entries(path)) == 2


def test_an_exception_in_the_progress_callback_stops_the_tuner():
    with pytest.raises(ZeroDivisionError):
        qgemm.tune(linear(), chip=CHIP, list_only=True, progress=lambda _: 1 / 0)


def test_schedules_suit_the_number_of_sms(tool, mock):
    text = linear(1024, 1024)
    large, small = (compile(text, sm_count=n).schedules[0]["schedule"] for n in (None, 16))
    assert large != small
    assert small in tool("qgemm-opt", "--qgemm-lower-to-nvvm=sm-count=16", input=text).stdout

    env = {**mock, "MOCK_SMS": "16"}
    assert small in tool("qgemm-tune", "-", "--list", input=text, env=env).stdout.splitlines()[1]
    script = "import sys, qgemm; print(qgemm.compile(sys.argv[1], 'sm_90a').schedules)"
    assert small in tool(sys.executable, "-c", script, text, env=env).stdout
    with pytest.raises(qgemm.Error, match="expected 0 to 65535 SMs, but got 70000"):
        compile(text, sm_count=70000)


def test_the_query_says_why_a_matmul_is_slow():
    general = "#qgemm.schedule<atom = fma>"
    text = linear(name="fast") + linear(name="asks", schedule=general)
    text += linear("?", name="wide", kind="f32", attributes="qgemm.dispatch = array<i64: 8>")
    fast, asks, *wide = compile(text).schedules
    assert (fast["location"], fast["fast"], fast["reason"]) == ("<source>:2:8", True, None)
    assert (asks["fast"], asks["reason"]) == (False, "its schedule asks for the general path")
    assert [matmul["range"]["least"] for matmul in wide] == [0, 9]
    assert all(not matmul["fast"] and "f32" in matmul["reason"] for matmul in wide)
    assert compile(text, function="asks").schedules == [asks]


@pytest.mark.gpu
def test_on_the_gpu(path):
    [report] = qgemm.tune(linear(), path, limit=2, progress=None)
    assert all(each["microseconds"] > 0 for each in report["candidates"][:2])
    assert qgemm.compile(linear(), tuning=path).schedules[0]["schedule"] == report["schedule"]
