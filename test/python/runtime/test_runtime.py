"""libqgemm_runtime.so alone, with plans that are written by hand and the mock driver."""

import copy
import ctypes
import json
import shutil
from ctypes import byref, c_char_p, c_int64, c_size_t, c_void_p

import pytest

from qgemm.runtime.library import Operands, Tensor
from support.doc_pages import find_block

M = ["size", 0]
PTX = b""".visible .entry linear(.param .align 64 .b8 a[128], .param .u64 y, .param .u32 m) {}
.visible .entry finish(.param .u64 first, .param .u32 m, .param .u64 second) {}"""
MAP = {
    "kind": "tensor_map",
    "buffer": 0,
    "offset": 0,
    "element_bytes": 2,
    "extents": [256, M],
    "strides": [512],
    "box": [64, 128],
    "swizzle": 128,
}
PLAN = {
    "format": "qgemm.plan",
    "version": 1,
    "chip": "sm_90a",
    "functions": [
        {
            "name": "f",
            "sizes": [{"buffer": 0, "dim": 0}],
            "buffers": [
                {"role": "argument", "type": "bf16", "shape": [M, 256], "alignment": 16},
                {"role": "argument", "type": "f32", "shape": [M], "alignment": 4},
                {"role": "result", "type": "i8", "shape": [["ceildiv", M, 2]], "alignment": 16},
                {"role": "workspace", "type": "f32", "shape": [["sm_count"]], "alignment": 16},
                {"role": "workspace", "type": "f16", "shape": [M], "alignment": 16},
            ],
            "launches": [
                {
                    "symbol": "linear",
                    "grid": [["min", ["mul", ["ceildiv", M, 256], 2], ["sm_count"]], 1, 1],
                    "block": [384, 1, 1],
                    "cluster": [2, 1, 1],
                    "shared_bytes": 131136,
                    "dependent": True,
                    "parameters": [
                        MAP,
                        {"kind": "pointer", "buffer": 2},
                        {"kind": "i32", "value": M},
                    ],
                },
                {
                    "symbol": "finish",
                    "grid": [1, 2, 3],
                    "block": [32, 2, 1],
                    "cluster": [1, 1, 1],
                    "shared_bytes": 0,
                    "dependent": False,
                    "parameters": [
                        {"kind": "pointer", "buffer": 3},
                        {"kind": "i32", "value": 0},
                        {"kind": "pointer", "buffer": 4},
                    ],
                },
            ],
        }
    ],
}
# The mock touches only memory that it allocated, so addresses can be made up.
A, B, Y, WORKSPACE = (n << 44 for n in range(1, 5))
# The mock sets it in the second word of every tensor map, next to the lowest.
BIT_85 = 1 << 21
FIRST = "functions.0.launches.0"
VALUE = "functions.0.launches.1.parameters.1.value"


def changed(changes):
    """PLAN with the values at some dotted paths replaced."""
    plan = copy.deepcopy(PLAN)
    for path, value in changes.items():
        *parents, last = (int(key) if key.isdigit() else key for key in path.split("."))
        node = plan
        for key in parents:
            node = node[key]
        node[last] = value
    return plan


def tensors(m):
    return [("bf16", (m, 256)), ("f32", (m,)), ("i8", ((m + 1) // 2,))]


class Refused(Exception):
    pass


class Runtime:
    def __init__(self, path):
        self.library = ctypes.CDLL(str(path))
        self.library.qgemmErrorGetMessage.restype = c_char_p
        self.plan, self.function, self.module = c_void_p(), c_void_p(), c_void_p()

    def call(self, name, *arguments):
        function = getattr(self.library, "qgemm" + name)
        function.restype = c_void_p
        if error := function(*arguments):
            raise Refused(self.library.qgemmErrorGetMessage(c_void_p(error)).decode("latin-1"))

    def load(self, plan=PLAN, ptx=PTX, cubin=None):
        text = plan if isinstance(plan, bytes) else json.dumps(plan).encode()
        self.call("PlanParse", text, c_size_t(len(text)), byref(self.plan))
        self.call("PlanFindFunction", self.plan, None, byref(self.function))
        size = c_size_t(len(cubin or b""))
        self.call("ModuleCreate", self.plan, ptx, cubin, size, byref(self.module))
        return self

    def launch(self, types, at=(A, B, Y), workspace=WORKSPACE, size=1 << 40, device=-1, stream=0):
        operands = Operands(types[:-1], types[-1:])
        memory = c_void_p(operands.at(at)), c_void_p(workspace), c_int64(size)
        self.call("ModuleLaunch", self.module, self.function, *memory, device, c_void_p(stream))


@pytest.fixture
def runtime(build_dir, tmp_path, mock_gpu):
    """A copy of the library, since each copy looks for its driver once."""
    return Runtime(shutil.copy(build_dir / "lib/libqgemm_runtime.so", tmp_path))


def refusal(action, *arguments, **options):
    with pytest.raises(Refused) as caught:
        action(*arguments, **options)
    return str(caught.value)


def test_launch_gives_the_driver_what_the_plan_says(runtime, mock_gpu):
    runtime.load().launch(tensors(300), stream=77)
    assert [{k: v for k, v in c.items() if k != "device"} for c in mock_gpu.calls()] == [
        {"call": "cuModuleLoadDataEx", "cubin": False},
        {
            "call": "cuTensorMapEncodeTiled",
            "type": 1,
            "base": A,
            "extents": [256, 300],
            "strides": [512],
            "box": [64, 128],
            "steps": [1, 1],
            # No interleaving, 128-byte swizzle, 128-byte promotion, zero fill.
            "modes": [0, 3, 2, 0],
        },
        {
            "call": "cuLaunchKernelEx",
            "kernel": "linear",
            "grid": [4, 1, 1],
            "block": [384, 1, 1],
            "shared_bytes": 131136,
            "stream": 77,
            "parameters": [A, Y, 300],
            "map_flags": [BIT_85 + 1],
            "cluster": [2, 1, 1],
            "dependent": 1,
        },
        {
            "call": "cuLaunchKernelEx",
            "kernel": "finish",
            "grid": [1, 2, 3],
            "block": [32, 2, 1],
            "shared_bytes": 0,
            "stream": 77,
            "parameters": [WORKSPACE, 0, WORKSPACE + 768],
        },
    ]


@pytest.mark.parametrize(
    ("capability", "rows", "width", "is_cleared"),
    [
        (100, 255, 256, True),
        (100, 256, 256, False),
        (100, 256, 128, True),
        (100, 257, 128, False),
        (121, 8, 128, True),
        (90, 8, 128, False),
        (130, 8, 128, False),
    ],
)
def test_small_tensor_maps_are_repaired_on_blackwell(
    runtime, mock_gpu, monkeypatch, capability, rows, width, is_cleared
):
    """Rows are 512 bytes apart, so 256 whole ones span 128 KiB."""
    monkeypatch.setenv("MOCK_CAPABILITY", str(capability))
    changes = {f"{FIRST}.shared_bytes": 0, f"{FIRST}.parameters.0.extents.0": width}
    runtime.load(changed({"chip": "sm_90", **changes})).launch(tensors(rows))
    assert mock_gpu.calls("cuLaunchKernelEx")[0]["map_flags"] == [1 if is_cleared else BIT_85 + 1]


def test_kernels_load_once_in_each_context(runtime, mock_gpu):
    runtime.load()
    for device in (-1, 0, 1, 1, 0):
        runtime.launch(tensors(1), device=device)
    assert [c["device"] for c in mock_gpu.calls("cuModuleLoadDataEx")] == [0, 1]
    assert [c["device"] for c in mock_gpu.calls("cuLaunchKernelEx")][::2] == [0, 0, 1, 1, 0]
    runtime.library.qgemmModuleDestroy(runtime.module)
    assert [c["device"] for c in mock_gpu.calls("cuModuleUnload")] == [0, 1]
    assert "one of the 2 GPUs, but got 2" in refusal(runtime.load().launch, tensors(1), device=2)


def test_the_current_context_is_used_and_stays_current(runtime, mock_gpu):
    driver = ctypes.CDLL(mock_gpu.environment["QGEMM_CUDA_DRIVER"])
    mine, after = c_void_p(), c_void_p()
    driver.cuDevicePrimaryCtxRetain(byref(mine), 1)
    driver.cuCtxPushCurrent_v2(mine)
    runtime.load().launch(tensors(1))
    runtime.launch(tensors(1), device=0)
    driver.cuCtxPopCurrent_v2(byref(after))
    assert after.value == mine.value
    assert [c["device"] for c in mock_gpu.calls("cuLaunchKernelEx")] == [1, 1, 0, 0]


def test_even_the_first_launch_can_be_captured(runtime, mock_gpu):
    driver = ctypes.CDLL(mock_gpu.environment["QGEMM_CUDA_DRIVER"])
    graph, mode = c_void_p(), ctypes.c_int(0)
    driver.cuStreamBeginCapture_v2(c_void_p(77), 0)
    try:
        runtime.load().launch(tensors(1), stream=77)
    finally:
        driver.cuStreamEndCapture(c_void_p(77), byref(graph))
    driver.cuThreadExchangeStreamCaptureMode(byref(mode))
    microseconds = ctypes.c_int.from_address(graph.value)
    assert (microseconds.value, mode.value) == (2 * 5, 0)


def test_an_empty_grid_is_skipped(runtime, mock_gpu):
    runtime.load().launch(tensors(0), at=(0, 0, 0))
    assert [call["kernel"] for call in mock_gpu.calls("cuLaunchKernelEx")] == ["finish"]


def test_an_empty_tensor_map_is_not_encoded(runtime, mock_gpu):
    runtime.load(changed({f"{FIRST}.grid.0": 2})).launch(tensors(0), at=(0, 0, 0))
    assert mock_gpu.names() == ["cuModuleLoadDataEx", "cuLaunchKernelEx", "cuLaunchKernelEx"]


def test_sizes_past_32_bits(runtime, mock_gpu):
    most = 2**31 - 2**20
    runtime.load().launch(tensors(most))
    assert mock_gpu.calls("cuLaunchKernelEx")[0]["grid"] == [132, 1, 1]
    assert mock_gpu.calls("cuLaunchKernelEx")[0]["parameters"][2] == most
    last_byte = A + most * 512 - 16
    assert "overlaps argument 0" in refusal(runtime.launch, tensors(most), at=(A, B, last_byte))


def test_results_and_workspace_are_inferred(runtime):
    arguments, result, size = Operands(tensors(7)[:2]).tensors, Tensor(), c_int64()
    given = runtime.load().function, arguments, c_size_t(2)
    runtime.call("FunctionInferResults", *given, byref(result))
    runtime.call("FunctionGetWorkspaceBytes", *given, c_int64(100), byref(size))
    assert (result.type, result.shape[: result.rank], size.value) == (b"i8", [4], 512 + 14)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        (["floordiv", -7, 2], -4),
        (["floordiv", 7, 2], 3),
        (["ceildiv", -7, 2], -3),
        (["ceildiv", 7, 2], 4),
        (["ceildiv", 8, 2], 4),
        (["mod", -7, 4], 1),
        (["max", M, 3], 5),
        (["add", ["mul", M, -1], ["min", ["sm_count"], 200]], 127),
    ],
)
def test_expressions(runtime, mock_gpu, expression, value):
    runtime.load(changed({VALUE: expression})).launch(tensors(5))
    assert mock_gpu.calls("cuLaunchKernelEx")[1]["parameters"][1] == value % 2**32


@pytest.mark.parametrize(
    ("bounds", "running"),
    [({"least": 4, "most": 6}, [4, 5, 6]), ({"least": 6}, [6, 7])],
)
def test_a_launch_runs_only_in_its_range(runtime, mock_gpu, bounds, running):
    runtime.load(changed({f"{FIRST}.when": {"value": M, **bounds}}))
    for m in range(3, 8):
        runtime.launch(tensors(m))
    launches = mock_gpu.calls("cuLaunchKernelEx")
    assert len(launches) == 5 + len(running)
    assert len(mock_gpu.calls("cuTensorMapEncodeTiled")) == len(running)
    assert [each["parameters"][2] for each in launches if each["block"][0] == 384] == running


@pytest.mark.parametrize(("m", "needed"), [(8, 768 + 16), (9, 0)])
def test_a_skipped_launch_needs_no_workspace(runtime, m, needed):
    runtime.load(changed({"functions.0.launches.1.when": {"value": M, "least": 0, "most": 8}}))
    size, arguments = c_int64(), Operands(tensors(m)[:2]).tensors
    given = runtime.function, arguments, c_size_t(2), c_int64(132), byref(size)
    runtime.call("FunctionGetWorkspaceBytes", *given)
    assert size.value == needed
    runtime.launch(tensors(m), size=needed)


def test_workspace_behind_a_skipped_buffer_moves_up(runtime, mock_gpu):
    skipped = {f"{FIRST}.when": {"value": M, "least": 9}, f"{FIRST}.parameters.1.buffer": 3}
    runtime.load(changed({**skipped, "functions.0.launches.1.parameters.0.buffer": 2}))
    runtime.launch(tensors(8), size=16)
    assert mock_gpu.calls("cuLaunchKernelEx")[0]["parameters"] == [Y, 0, WORKSPACE]


def test_a_skipped_launch_has_no_preconditions(runtime):
    when = {"value": M, "least": 9}
    runtime.load(changed({f"{FIRST}.when": when, f"{FIRST}.parameters.0.offset": 8}))
    runtime.launch(tensors(8))
    assert "aligned to 16 bytes" in refusal(runtime.launch, tensors(9))


@pytest.mark.parametrize("blocks", [3, 7, 8])
def test_clusters_of_any_size(runtime, mock_gpu, blocks):
    plan = changed({f"{FIRST}.cluster": [blocks, 1, 1], f"{FIRST}.grid": [5 * blocks, 1, 1]})
    runtime.load(plan).launch(tensors(1))
    assert mock_gpu.calls("cuLaunchKernelEx")[0]["cluster"] == [blocks, 1, 1]


@pytest.mark.parametrize(
    ("declared", "accepted"),
    [
        ("bf16", {"bf16", "ui16"}),
        ("f16", {"f16"}),
        ("f8E4M3FN", {"f8E4M3FN", "ui8"}),
        ("i8", {"i8", "si8", "ui8"}),
        ("si8", {"i8", "si8"}),
        ("ui8", {"ui8"}),
        ("i1", {"i1"}),
        ("index", {"i64"}),
    ],
)
def test_which_types_stand_for_which(runtime, declared, accepted):
    runtime.load(changed({"functions.0.buffers.1.type": declared}))
    a, _, y = tensors(1)
    for found in ["i1", "i8", "si8", "ui8", "f8E4M3FN", "f8E5M2", "bf16", "f16", "ui16", "i64", ""]:
        if found in accepted:
            runtime.launch([a, (found, (1,)), y])
        else:
            assert f"type {declared}" in refusal(runtime.launch, [a, (found, (1,)), y])


@pytest.mark.parametrize(
    ("index", "tensor", "message"),
    [
        (0, ("f16", (4, 256)), "element type bf16 (or ui16 with its bits), but got f16"),
        (0, ("bf16", (1024,)), "argument 0 of 'f' to have rank 2, but got 1"),
        (0, ("bf16", (1,) * 9), "argument 0 of 'f' to have rank 2, but got 9"),
        (0, ("bf16", (4, 255)), "argument 0 of 'f' to have shape [4, 256], but got [4, 255]"),
        (0, ("bf16", (-4, 256)), "extents from 0 to 2146435072, but got -4"),
        (0, ("bf16", (2**31, 256)), "extents from 0 to 2146435072, but got 2147483648"),
        (1, ("f32", (5,)), "shape [4], but got [5]; dimension 0 of argument 0 is 4"),
        (2, ("i8", (3,)), "result 0 of 'f' to have shape [2], but got [3]"),
        (2, ("f32", (2,)), "result 0 of 'f' to have element type i8"),
    ],
)
def test_wrong_types_and_shapes(runtime, mock_gpu, index, tensor, message):
    types = tensors(4)
    types[index] = tensor
    assert message in refusal(runtime.load().launch, types)
    assert not mock_gpu.calls("cuLaunchKernelEx")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"at": (A + 8, B, Y)}, "aligned to 16 bytes, but got the address 0x100000000008"),
        ({"at": (A, 0, Y)}, "argument 1 of 'f' to have an address, but got null"),
        ({"at": (A, B, A + 2032)}, "result 0 of 'f' to have memory of its own, but it overlaps"),
        ({"workspace": Y}, "workspace 0 of 'f' to have memory of its own"),
        ({"workspace": WORKSPACE + 4}, "workspace 0 of 'f' to be aligned to 16 bytes"),
        ({"size": 775}, "expected 776 bytes of workspace for 'f', but got 775"),
        ({"workspace": 0}, "expected 776 bytes of workspace for 'f', but got 0"),
    ],
)
def test_wrong_memory(runtime, options, message):
    assert message in refusal(runtime.load().launch, tensors(4), **options)


def test_memory_that_is_just_right(runtime, mock_gpu):
    runtime.load().launch(tensors(4), at=(A, A, A + 2048), size=776)
    assert len(mock_gpu.calls("cuLaunchKernelEx")) == 2


def test_wrong_number_of_arguments(runtime):
    message = refusal(runtime.load().launch, tensors(4)[1:], at=(B, Y))
    assert message == "expected 2 arguments for 'f', but got 1"


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("format", "other", 'plan.format to be "qgemm.plan", but got "other"'),
        ("version", 3, "plan.version to be at most 2 for this runtime, but got 3"),
        ("functions", {}, "plan.functions to be an array, but got an object"),
        ("functions", [], "expected a function to run, but got none"),
        ("functions", PLAN["functions"] * 2, "one of the functions 'f', 'f', but got none"),
        ("functions.0.sizes.0", {"dim": 0}, 'sizes[0] to have "buffer"'),
        ("functions.0.sizes.0.buffer", 2, "one of the 2 arguments, but got 2"),
        ("functions.0.sizes.0.dim", 2, "one of the 2 dimensions, but got 2"),
        ("functions.0.buffers.0.type", "f4E2M1FN", 'whole bytes, but got "f4E2M1FN"'),
        ("functions.0.buffers.0.alignment", 24, "a power of two, but got 24"),
        ("functions.0.buffers.3.role", "argument", "in that order"),
        ("functions.0.buffers.2.shape", [["sm_count"]], "independent of the GPU"),
        ("functions.0.buffers.2.shape", [1] * 9, "an array of 0 to 8, but got an array of 9"),
        (f"{FIRST}.block", [384, 4, 1], "block[1] to be an integer from 1 to 2, but got 4"),
        (f"{FIRST}.parameters.1.buffer", -1, "one of the 5 buffers, but got -1"),
        (f"{FIRST}.parameters.0.strides", [], "an array of 1, but got an array of 0"),
        (f"{FIRST}.parameters.0.swizzle", 96, "0, 32, 64 or 128, but got 96"),
        (f"{FIRST}.parameters.0.fetch", 192, "128 or 256, but got 192"),
        (f"{FIRST}.parameters.0.box.0", 128, "within the swizzle, but got 128"),
        (VALUE, ["size", 1], "one of the 1 sizes, but got 1"),
        (f"{FIRST}.when", {"value": M, "least": 4, "most": 3}, "when.most to be an integer from 4"),
        (VALUE, ["pow", 1, 2], 'mod, min or max, but got "pow"'),
        (VALUE, 1.5, "but got 1.5"),
        (VALUE, 2**63, "but got 9223372036854775808"),
    ],
)
def test_damaged_plans(runtime, path, value, message):
    assert message in refusal(runtime.load, changed({path: value}))


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (VALUE, ["mul", 2**62, M], "fit in 64 bits, but got 4611686018427387904 * 4"),
        (VALUE, ["mod", M, 0], "a positive divisor in the plan of 'f', but got 0"),
        (VALUE, 2**31, "parameter 1 of kernel 'finish' to fit in 32 bits, but got 2147483648"),
        (f"{FIRST}.grid.0", 3, "a multiple of 2 from 0 to 2147483647, but got 3"),
        (f"{FIRST}.grid.1", 65536, "from 0 to 65535, but got 65536"),
        (f"{FIRST}.parameters.0.offset", 16, "the 2064 bytes of its tensor map, but got 2048"),
        (f"{FIRST}.parameters.0.strides", [8], "multiples of 16 bytes below 2^40, but got 8"),
        (f"{FIRST}.parameters.0.box.1", ["mod", M, 4], "box extents from 1 to 256, but got 0"),
        (f"{FIRST}.shared_bytes", 300000, "300000 bytes of shared memory for kernel 'linear'"),
        (f"{FIRST}.symbol", "absent", "cannot find kernel 'absent'"),
    ],
)
def test_plans_that_cannot_launch(runtime, mock_gpu, path, value, message):
    assert message in refusal(runtime.load(changed({path: value})).launch, tensors(4))
    assert not mock_gpu.calls("cuLaunchKernelEx")


def test_a_tensor_map_may_fetch_more(runtime, mock_gpu):
    runtime.load(changed({f"{FIRST}.parameters.0.fetch": 256})).launch(tensors(300))
    assert [call["modes"][2] for call in mock_gpu.calls("cuTensorMapEncodeTiled")] == [3]


@pytest.mark.parametrize(("bits", "type"), [(4, 14), (6, 15)])
def test_a_tensor_map_may_pad_packed_codes(runtime, mock_gpu, bits, type):
    fields = {"packed_bits": bits, "element_bytes": 1, "extents.0": 512, "box.0": 128}
    plan = changed({f"{FIRST}.parameters.0.{name}": value for name, value in fields.items()})
    runtime.load(plan).launch(tensors(300))
    (call,) = mock_gpu.calls("cuTensorMapEncodeTiled")
    assert (call["type"], call["extents"][0]) == (type, 512)


def test_a_box_may_depend_on_a_size(runtime, mock_gpu):
    runtime.load(changed({f"{FIRST}.parameters.0.box.1": ["mod", M, 128]})).launch(tensors(300))
    assert mock_gpu.calls("cuTensorMapEncodeTiled")[0]["box"] == [64, 44]


def test_plans_that_are_cut_short_or_nested_deeply(runtime):
    text = json.dumps(PLAN).encode()
    for length in range(0, len(text), 7):
        assert "expected the plan to be JSON" in refusal(runtime.load, text[:length])
    deep = b'["add", 1, ' * 100_000 + b"1" + b"]" * 100_000
    assert "nest at most" in refusal(runtime.load, text.replace(b'"value": 0', b'"value": ' + deep))


def test_the_documented_plan(runtime, mock_gpu):
    plan = find_block("docs/reference/launch-plan.md", "json").text
    types = [("bf16", (129, 256)), ("bf16", (128, 256)), ("f32", (129, 128))]
    runtime.load(plan.encode()).launch(types)
    assert mock_gpu.calls("cuLaunchKernelEx")[0]["grid"] == [2, 1, 1]


@pytest.mark.parametrize(
    ("setting", "value", "message"),
    [
        ("QGEMM_CUDA_DRIVER", "absent.so", "expected a CUDA driver, but found none: absent.so"),
        ("QGEMM_CUDA_DRIVER", "libm.so.6", "expected the CUDA driver to have cuDriverGetVersion"),
        ("MOCK_VERSION", "11080", "for CUDA 12.0 or later, but got one for 11.8"),
        ("MOCK_FAIL", "cuInit", "expected a GPU, but the CUDA driver reports MOCK_PLANTED"),
        ("MOCK_CAPABILITY", "89", "runs code for sm_90a, but got Mock GPU, which is sm_89"),
        ("MOCK_CAPABILITY", "100", "runs code for sm_90a, but got Mock GPU, which is sm_100"),
        ("MOCK_FAIL", "cuModuleLoadDataEx", "(from the mock driver)\nthe JIT's log"),
        ("MOCK_FAIL", "ptx", "the driver is for CUDA 13.0, which is too old for this PTX"),
        ("MOCK_FAIL", "cuLaunchKernelEx", "cannot launch kernel 'linear': MOCK_PLANTED"),
    ],
)
def test_wrong_drivers_and_gpus(runtime, monkeypatch, setting, value, message):
    monkeypatch.setenv(setting, value)
    assert message in refusal(runtime.load().launch, tensors(4))


def test_portable_code_runs_on_later_gpus_only(runtime, mock_gpu):
    runtime.load(changed({"chip": "sm_80"})).launch(tensors(4))
    assert len(mock_gpu.calls("cuLaunchKernelEx")) == 2
    assert "sm_100" in refusal(runtime.load(changed({"chip": "sm_100"})).launch, tensors(4))


@pytest.mark.parametrize(("refused", "loads"), [("", [True]), ("cubin", [True, False])])
def test_ptx_stands_in_for_a_refused_cubin(runtime, mock_gpu, monkeypatch, refused, loads):
    monkeypatch.setenv("MOCK_FAIL", refused)
    runtime.load(cubin=b"\x7fELF".ljust(48, b"\0") + bytes([90])).launch(tensors(4))
    assert [call["cubin"] for call in mock_gpu.calls("cuModuleLoadDataEx")] == loads


FROM_C = "7 -8 9\nexpected result 0 of 'copy' to have shape [3], but got [2]"


def test_launch_from_c(tool, mock_gpu):
    assert tool("qgemm-test-launch").stdout.startswith(FROM_C)


@pytest.mark.gpu
def test_launch_from_c_on_the_gpu(tool):
    assert tool("qgemm-test-launch").stdout.startswith(FROM_C)


def reporting():
    return changed({"functions.0.launches.1.parameters.2": {"kind": "status"}})


@pytest.mark.parametrize(
    ("code", "message"),
    [(1, "offsets or counts"), (2, "each name a group"), (3, "scatter to"), (9, "but got 9")],
)
def test_a_fault_is_reported_once_and_on_its_device(runtime, mock_gpu, monkeypatch, code, message):
    runtime.load(reporting())
    runtime.call("ModuleCheckIndices", runtime.module, 0)
    runtime.launch(tensors(1))
    runtime.call("ModuleCheckIndices", runtime.module, 0)
    monkeypatch.setenv("MOCK_STATUS", str(code))
    runtime.launch(tensors(1))
    monkeypatch.delenv("MOCK_STATUS")
    for device in (0, 1):
        runtime.launch(tensors(1), device=device)
    runtime.call("ModuleCheckIndices", runtime.module, 1)
    assert message in refusal(runtime.call, "ModuleCheckIndices", runtime.module, 0)
    runtime.call("ModuleCheckIndices", runtime.module, 0)
    runtime.library.qgemmModuleDestroy(runtime.module)
    for name in ("cuMemHostAlloc", "cuMemFreeHost"):
        assert [call["device"] for call in mock_gpu.calls(name)] == [0, 1]
    assert not {"cuStreamSynchronize", "cuMemAlloc_v2"} & set(mock_gpu.names())


def test_a_first_launch_with_a_status_can_be_captured(runtime, mock_gpu):
    driver = ctypes.CDLL(mock_gpu.environment["QGEMM_CUDA_DRIVER"])
    runtime.load(reporting())
    driver.cuStreamBeginCapture_v2(c_void_p(77), 0)
    try:
        runtime.launch(tensors(1), stream=77)
    finally:
        driver.cuStreamEndCapture(c_void_p(77), byref(c_void_p()))
    assert len(mock_gpu.calls("cuLaunchKernelEx")) == 2
