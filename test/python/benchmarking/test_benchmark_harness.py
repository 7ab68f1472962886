"""How the benchmarks judge, report and survive their contenders."""

import argparse
import json
import os
import signal
from types import SimpleNamespace

import pytest

from benchmarking import benchmark_runs as runs

import run_all
from harness import command, compiling, isolation, racing
from harness.compiling import Program
from harness.contenders import Checked, Goal, Kernel, Line, Rival
from harness.report import CheckError, Report


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    runs.leave_out_the_gpu(monkeypatch)
    compiled = compiling.Compiled(SimpleNamespace(remarks=[]), [{"range": None, "schedule": ""}])
    # This process may have used the compiler's threads, which a fork loses.
    monkeypatch.setattr(compiling, "load", lambda program: compiled)


def taking(*microseconds):
    return lambda *_: Checked([[SimpleNamespace(microseconds=each)] for each in microseconds])


def kernel(prepare, name="ours"):
    return Kernel(name, Program("func.func @f() {\n}"), 1, prepare)


def wrong(*_):
    raise CheckError("wrong results")


def crash(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def run(tmp_path, *lines):
    """The exit status and the records of a whole run, in which each line is a race."""
    parser, results = command.make_parser(None), tmp_path / "results.jsonl"
    racing.add_arguments(parser)
    options = parser.parse_args(["--rest", "0", "--results", str(results)])
    table = racing.make_section([[line] for line in lines], options)
    status = command.run({"table": command.Section(table.run, needs_gpu=False)}, options)
    return status, Report(map(json.loads, results.read_text().splitlines()))


def list_times(report):
    return [(each["name"], each["microseconds"]) for each in report.find("time")]


@pytest.mark.parametrize(("is_required", "status"), [(True, 1), (False, 0)])
def test_missing_a_target_fails_and_missing_an_aim_does_not(tmp_path, capfd, is_required, status):
    rivals, goals = [Rival("theirs", taking(12, 10))], [Goal(0.9, "theirs", is_required)]
    lines = [Line({"M": str(us)}, [kernel(taking(us))], rivals, goals) for us in (9, 9.5)]
    assert run(tmp_path, *lines)[0] == status
    out = capfd.readouterr().out
    assert "| 9.5 | 10.0 | 9.5 | 0.950 | 0.90 x theirs, missed |" in out
    kind = "target" if is_required else "aim"
    assert f"| table | {kind} | 0.90 x theirs | 1 | 1 | 0 | 0.950 |" in out


@pytest.mark.parametrize(
    ("goal", "kernels", "value"),
    [
        (Goal(1), [3, None, 2], 2),
        (Goal(1, "theirs"), [3, 2], 0.5),
        (Goal(1, "theirs", binds_every_kernel=True), [3, 2], 0.75),
        (Goal(1, "theirs", binds_every_kernel=True), [None, 2], None),
        (Goal(1, "absent"), [3], None),
        (Goal(1), [None], None),
    ],
)
def test_what_a_goal_bounds(goal, kernels, value):
    assert goal.measure(kernels, {"theirs": 4}) == value


def test_a_wrong_kernel_is_not_timed_and_does_not_stop_the_others(tmp_path):
    line = Line({"M": "1"}, [kernel(wrong, "bad"), kernel(taking(2), "good")])
    status, report = run(tmp_path, line)
    assert status == 1
    assert runs.list_problems(report) == ["1; bad: wrong results"]
    assert list_times(report) == [("bad", None), ("good", 2)]


def test_peers_that_are_absent_or_wrong_are_named_and_fail_nothing(tmp_path, capfd):
    peers = [Rival("Absent", taking(1), "no_such_peer"), Rival("Wrong", wrong, "json")]
    status, report = run(tmp_path, Line({"M": "1"}, [kernel(taking(2))], peers))
    assert status == 0
    assert list_times(report) == [("Wrong", None), ("ours", 2)]
    out = capfd.readouterr().out
    assert "Skipped: Absent: it cannot be imported: No module named 'no_such_peer'" in out
    assert "Skipped: 1; Wrong: wrong results" in out


def test_a_crash_costs_only_its_contender(tmp_path):
    peer = Rival("Peer", crash, "json")
    status, report = run(
        tmp_path,
        Line({"M": "1"}, [kernel(taking(1))]),
        Line({"M": "2"}, [kernel(crash, "bad"), kernel(taking(2))], [peer]),
        Line({"M": "3"}, [kernel(taking(3))], [peer]),
    )
    assert status == 1
    assert list_times(report) == [("ours", 1), ("bad", None), ("ours", 2), ("ours", 3)]
    assert [each["name"] for each in report.find("skip")] == ["2; Peer"]
    assert [each["name"] for each in report.find("failure")] == ["2; bad"]


def test_a_hang_is_ended(monkeypatch):
    def hang(report):
        report.add("silence")
        signal.pause()

    def work(report):
        report.attempt("hanging", lambda: hang(report))
        report.add("after")

    def has_news(pipe, seconds):
        return not report.records or report.records[-1]["kind"] != "silence"

    monkeypatch.setattr(isolation.Connection, "poll", has_news)
    isolation.supervise(work, report := Report(), patience=60)
    assert runs.list_problems(report) == ["hanging: no sign of life for 60 s; going on without it"]
    assert report.find("after")


def test_an_error_that_spoils_the_gpu_gets_a_new_process():
    def spoil():
        runs.torch.rand = wrong
        raise RuntimeError("an illegal memory access")

    def work(report):
        report.attempt("spoiling", spoil)
        report.add("after", is_usable=runs.torch.rand is not wrong)

    isolation.supervise(work, report := Report(), patience=60)
    assert [each["is_usable"] for each in report.find("after")] == [True]
    assert "an illegal memory access" in runs.list_problems(report)[0]


def test_a_warm_up_that_fails_does_not_stop_the_others(tmp_path):
    files = [tmp_path / str(number) for number in range(3)]
    isolation.warm_up([wrong, *(file.touch for file in files)], lambda: None, patience=60)
    assert sorted(tmp_path.iterdir()) == files


@pytest.mark.parametrize("schedule", ["rows = 64", "#qgemm.schedule<rows = 64>"])
@pytest.mark.parametrize(("before", "after"), [("", ""), (" attributes {a}", "a, ")])
def test_a_schedule_joins_the_attributes_of_the_function(schedule, before, after):
    text = Program(f"func.func @f(){before} {{\n}}").with_schedule(schedule).text
    attributes = f"{after}qgemm.schedule = #qgemm.schedule<rows = 64>"
    assert text == f"func.func @f() attributes {{{attributes}}} {{\n}}"


@pytest.mark.parametrize("text", ["128", "128,0", "128,100", "128,x,128", "128,128,"])
def test_wrong_shapes_are_refused(text):
    with pytest.raises(argparse.ArgumentTypeError, match="expected N,K in multiples of 128"):
        command.make_shape_parser("N,K")(text)


def test_one_command_selects_sections_of_all_benchmarks():
    def select(arguments):
        return list(run_all.make_sections(run_all.parse_options(arguments.split())))

    everything = select("")
    benchmarks = {name.partition(".")[0] for name in everything}
    assert benchmarks == {"fused_gemm", "linear", "moe", "quantize", "sweep", "tuned"}
    assert set(run_all.GROUPS["aims"]) < set(everything)
    assert select("--sections moe linear.fp8 --skip moe.layer") == ["linear.fp8", "moe.kernels"]
