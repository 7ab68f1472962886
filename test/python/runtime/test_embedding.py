"""qgemm inside other programs: the package, the plugin, artifacts, threads and the editor."""

import ctypes
import json
import re
import shutil
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import qgemm
from support.language_server import converse

ROOT = Path(__file__).parents[3]
LOWER = "--qgemm-lower-to-nvvm=chip=sm_90a"


@pytest.fixture(scope="module")
def checkout(build_dir):
    """The settings of the CMake build."""
    cache = build_dir / "CMakeCache.txt"
    if not cache.exists():
        pytest.skip("a release has no build tree")
    return dict(re.findall(r"^(\w+):\w+=(.*)$", cache.read_text(), re.MULTILINE))


@pytest.fixture(scope="module")
def prefix(checkout, tool, build_dir, tmp_path_factory):
    """An installation that was moved, as a packaged one is."""
    folder = tmp_path_factory.mktemp("package")
    tool("cmake", "--install", build_dir, "--prefix", folder / "staged")
    yield (folder / "staged").rename(folder / "moved")
    shutil.rmtree(folder)


@pytest.fixture
def configure(checkout, tool, examples, tmp_path):
    """Configures a copy of an example outside the source tree, and returns its build folder."""

    def run(name, *options):
        shutil.copytree(examples / name, tmp_path / name)
        if checkout.get("QGEMM_CLANGXX") and "NOTFOUND" not in checkout["QGEMM_CLANGXX"]:
            options += (f"-DCMAKE_CXX_COMPILER={checkout['QGEMM_CLANGXX']}",)
        if checkout.get("QGEMM_HAS_LLD"):
            options += ("-DCMAKE_EXE_LINKER_FLAGS=-fuse-ld=lld",)
        tool("cmake", "-GNinja", "-S", tmp_path / name, "-B", tmp_path / "build", *options)
        return tmp_path / "build"

    return run


@pytest.fixture(scope="module")
def lowered(tool, examples):
    return tool("qgemm-opt", examples / "aot/linear.mlir", LOWER).stdout


@pytest.fixture(scope="module")
def artifact(tool, lowered, tmp_path_factory):
    path = tmp_path_factory.mktemp("artifact") / "linear.qgemm"
    tool("qgemm-translate", "--emit-artifact", "-o", path, input=lowered)
    return path


def read_sections(data):
    """The plan, the PTX and the cubin, by the layout in docs/guide/embedding.md."""
    assert data[:16] == b"QGEMMART" + struct.pack("<Q", 1)
    sections, at = [], 16
    for _ in range(3):
        (size,) = struct.unpack_from("<Q", data, at)
        sections.append(data[at + 8 : at + 8 + size])
        at += 8 + size
    checksum = 0xCBF29CE484222325
    for byte in data[:at]:
        checksum = (checksum ^ byte) * 0x100000001B3 % 2**64
    assert data[at:] == struct.pack("<Q", checksum)
    return sections


def test_the_package_is_complete_and_can_be_moved(prefix, build_dir, tool, checkout):
    for name in [
        "bin/qgemm-lsp-server",
        "include/qgemm/Dialect/GraphOps.td",
        "lib/QGemmPlugin.so",
        "share/doc/qgemm/ops.md",
    ]:
        assert (prefix / name).is_file(), name
    for path in (prefix / "lib/cmake/QGemm").iterdir():
        for folder in (build_dir, checkout["CMAKE_HOME_DIRECTORY"], prefix.with_name("staged")):
            assert str(folder) not in path.read_text(), path
    for header in (prefix / "include").rglob("*.h"):
        for name in re.findall(r'#include "(qgemm[^"]*)"', header.read_text()):
            assert (prefix / "include" / name).is_file(), f"{header} includes {name}"


def test_a_separate_compiler_uses_the_installed_package(configure, prefix, tool, tmp_path):
    build = configure("embed", f"-DCMAKE_PREFIX_PATH={prefix}")
    tool("cmake", "--build", build)
    model = tmp_path / "embed/model.mlir"
    copies = [Path(shutil.copy(model, tmp_path / f"copy{i}.mlir")) for i in range(4)]
    assert tool(str(build / "toyc"), "sm_90a", *copies).stderr == ""

    (data,) = {path.with_suffix(".qgemm").read_bytes() for path in copies}
    plan, ptx, _ = read_sections(data)
    assert [f["name"] for f in json.loads(plan)["functions"]] == ["project_plan", "compress_plan"]
    assert b"wgmma.mma_async" in ptx
    host = copies[0].with_suffix(".host.mlir").read_text()
    for text in ['qgemm.plan = "project_plan"', "call @project(", "arith.negf", '"toy.print"']:
        assert text in host

    failed = tool(str(build / "toyc"), "sm_1", model, check=False)
    assert failed.returncode == 1
    assert "sm_1" in failed.stderr


def test_a_checkout_works_as_a_subdirectory(configure, tool, build_dir, tmp_path):
    """Borrows the archive of this build, which would take minutes to compile again."""
    build = configure("embed", f"-DQGEMM_SOURCE_DIR={ROOT}", "-DQGEMM_LINK_MLIR_DYLIB=ON")
    cache = (build / "CMakeCache.txt").read_text()
    assert "CMAKE_BUILD_TYPE:STRING=\n" in cache
    assert "QGEMM_SELF_CONTAINED:BOOL=OFF" in cache
    assert not (build / "qgemm/test").exists()

    tool("cmake", "--build", build, "--parallel", "2", "--target", "CMakeFiles/toyc.dir/toyc.cpp.o")
    link = tool("ninja", "-C", build, "-t", "commands", "toyc").stdout.splitlines()[-1]
    assert "libMLIR.so" in link
    (build / "qgemm/lib").mkdir(exist_ok=True)
    shutil.copy(build_dir / "lib/libQGemmMLIR.a", build / "qgemm/lib")
    tool("sh", "-c", link, cwd=build)
    tool(str(build / "toyc"), "sm_80", tmp_path / "embed/model.mlir")
    assert b".target sm_80" in (tmp_path / "embed/model.qgemm").read_bytes()


def test_a_c_program_uses_the_installed_runtime(configure, prefix, tool, mock_gpu):
    build = configure("aot", f"-DCMAKE_PREFIX_PATH={prefix}")
    tool("cmake", "--build", build)
    assert "MLIR" not in (build / "CMakeCache.txt").read_text()
    needs = tool("ldd", build / "aot").stdout
    assert str(prefix / "lib/libqgemm_runtime.so") in needs
    assert not re.search(r"libqgemm\.so|LLVM|MLIR|libcuda", needs)

    assert "ran linear on" in tool(str(build / "aot"), build / "linear.qgemm").stdout
    assert len(mock_gpu.calls("cuLaunchKernelEx")) == 1
    # The mock runs no kernels, which the program's check must notice.
    checked = tool(str(build / "aot"), build / "linear.qgemm", "--check", check=False)
    assert checked.returncode == 1
    assert re.search(r"[1-9]\d* of 12800 results are wrong", checked.stdout)


@pytest.mark.gpu
@pytest.mark.parametrize("options", [[], ["--cubin"]], ids=["ptx", "cubin"])
def test_an_artifact_runs_on_the_gpu(tool, examples, tmp_path, options):
    if options:
        tool("ptxas", "--version")
    source, path = examples / "aot/linear.mlir", tmp_path / "linear.qgemm"
    text = tool("qgemm-opt", source, f"--qgemm-lower-to-nvvm=chip={qgemm.gpu_chip()}").stdout
    tool("qgemm-translate", "--emit-artifact", *options, "-o", path, input=text)
    assert "\n0 of 12800 results are wrong" in tool("qgemm-test-aot", path, "--check").stdout


def test_the_c_program_says_that_it_needs_a_gpu(tool, artifact, no_driver):
    run = tool("qgemm-test-aot", artifact, check=False)
    assert run.returncode == 1
    assert "cannot find a GPU" in run.stderr


def test_an_artifact_holds_the_plan_the_ptx_and_a_cubin(tool, lowered, artifact, tmp_path):
    texts = [
        tool("qgemm-translate", mode, input=lowered).stdout.encode()
        for mode in ("--emit-plan", "--emit-ptx")
    ]
    assert read_sections(artifact.read_bytes()) == [*texts, b""]
    tool("ptxas", "--version")
    tool("qgemm-translate", "--emit-artifact", "--cubin", "-o", tmp_path / "a", input=lowered)
    *same, cubin = read_sections((tmp_path / "a").read_bytes())
    assert same == texts
    assert cubin.startswith(b"\x7fELF")


def test_a_cubin_needs_a_ptxas(tool, lowered, monkeypatch):
    monkeypatch.setenv("QGEMM_PTXAS", "")
    run = tool("qgemm-translate", "--emit-artifact", "--cubin", input=lowered, check=False)
    assert (run.returncode, run.stdout) == (1, "")
    assert "expected a ptxas for sm_90a" in run.stderr


def test_the_c_api_gives_the_same_artifact(examples, artifact):
    library = ctypes.CDLL(str(qgemm.library_path()))
    source = (examples / "aot/linear.mlir").read_bytes()
    program, data, size = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_size_t()
    assert not library.qgemmProgramCreate(
        source, ctypes.c_size_t(len(source)), None, b"sm_90a", ctypes.byref(program)
    )
    assert not library.qgemmProgramGetArtifact(program, 0, ctypes.byref(data), ctypes.byref(size))
    assert ctypes.string_at(data, size.value) == artifact.read_bytes()
    library.qgemmProgramDestroy(program)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "expected an artifact, which starts with QGEMMART"),
        (lambda data: data[:8] + b"\2" + data[9:], "version 1 for this runtime, but got version 2"),
        (lambda data: data[:12], "expected 8 bytes of the artifact's version, but got 4"),
        (lambda data: data[:16] + b"\xff" * 8 + data[24:], "bytes of the artifact's plan"),
        (lambda data: data[:-100], "bytes of the artifact's PTX"),
        (lambda data: data.replace(b"wgmma", b"wgmmb", 1), "a damaged one"),
        (lambda data: data + b"\n", "a damaged one"),
    ],
)
def test_a_bad_artifact_never_reaches_the_driver(
    tool, artifact, mock_gpu, tmp_path, damage, message
):
    (tmp_path / "bad").write_bytes(damage(artifact.read_bytes()))
    run = tool("qgemm-test-aot", tmp_path / "bad", check=False)
    assert run.returncode == 1
    assert message in run.stderr
    assert mock_gpu.calls() == []


@pytest.mark.parametrize("name", ["aot/linear.mlir", "linalg_int8_linear.mlir"])
def test_the_plugin_lowers_in_stock_mlir_opt(checkout, tool, build_dir, examples, name):
    plugin = build_dir / "lib/QGemmPlugin.so"
    stock = tool(
        "mlir-opt-22",
        examples / name,
        f"--load-dialect-plugin={plugin}",
        f"--load-pass-plugin={plugin}",
        "--pass-pipeline=builtin.module(qgemm-lower-to-nvvm{chip=sm_90a})",
    ).stdout
    assert "nvvm.wgmma" in stock or "wgmma.mma_async" in stock
    assert stock == tool("qgemm-opt", examples / name, LOWER).stdout


def test_threads_compile_different_programs_at_once(examples):
    jobs = [
        (examples / "linalg_int8_linear.mlir", "sm_90a"),
        (examples / "quantize_nvfp4.mlir", "sm_100a"),
        (examples / "quantize_nvfp4.mlir", "sm_80"),
        (examples / "quantize_nvfp4.mlir", "sm_1"),
    ]

    def compile_one(job):
        try:
            function = qgemm.compile(job[0], chip=job[1], backend="sim")
            return function.ptx, tuple(function.remarks)
        except qgemm.Error as error:
            return str(error)

    alone = list(map(compile_one, jobs))
    assert len(set(alone)) == len(jobs)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(compile_one, jobs * 2)) == alone * 2


def test_the_language_server_knows_the_dialect(tool, examples):
    text = (examples / "aot/linear.mlir").read_text()
    good = {"uri": "file:///good.mlir", "languageId": "mlir", "version": 1, "text": text}
    bad = {**good, "uri": "file:///bad.mlir", "text": text.replace("[1, all]", "[1, 32]")}
    line = text[: text.index("qgemm.matmul")].count("\n")
    hover = {"textDocument": good, "position": {"line": line, "character": 14}}
    replies = converse(
        tool,
        {"method": "textDocument/didOpen", "params": {"textDocument": good}},
        {"method": "textDocument/didOpen", "params": {"textDocument": bad}},
        {"id": 2, "method": "textDocument/hover", "params": hover},
    )
    found = {r["params"]["uri"]: r["params"]["diagnostics"] for r in replies if "params" in r}
    assert found[good["uri"]] == []
    assert "expected scales of shape" in found[bad["uri"]][0]["message"]
    (hovered,) = [reply["result"] for reply in replies if reply.get("id") == 2]
    assert "qgemm.matmul" in hovered["contents"]["value"]


def test_the_references_list_every_op_and_pass(checkout, tool, build_dir):
    def headings(page):
        return set(re.findall(r"^#+ `-?([\w.-]+)`", (build_dir / page).read_text(), re.MULTILINE))

    sources = "".join(path.read_text() for path in (ROOT / "include/qgemm/Dialect").glob("*.td"))
    assert {"qgemm.matmul", "qgemm.quantize"} <= headings("docs/ops.md")
    ops = headings("docs/ops.md") | headings("docs/internal-ops.md")
    assert len(ops) == len(re.findall(r"^def \w+Op\b", sources, re.MULTILINE))

    passes = set(re.findall(r"--(qgemm-[\w-]+)", tool("qgemm-opt", "--help").stdout))
    pipelines = {"qgemm-lower-to-nvvm", "qgemm-tile", "qgemm-specialize-warps"}
    assert headings("docs/passes.md") == passes - pipelines
