"""Every fenced block of the manual is run. doc_reader.py says how, for each kind of fence."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import qgemm
from docs.doc_reader import NEEDS_GPU, Reader, make_checkout
from support.doc_pages import PAGES, ROOT, find_block, find_missing_line, parse_blocks, read_blocks
from support.mock_gpu import MockGpu

# Blocks that a test of their own reads, by their page and language.
OWN_TESTS = {
    **dict.fromkeys(
        [("README.md", "console"), ("docs/guide/vllm.md", "console")],
        "serving/test_vllm_switch.py::test_the_documented_switch",
    ),
    ("docs/reference/launch-plan.md", "json"): "runtime/test_runtime.py::test_the_documented_plan",
    ("docs/reference/performance.md", "sh"): (
        "docs/test_docs.py::test_the_benchmarks_have_the_flags"
    ),
    ("docs/internals/testing.md", "text"): "docs/test_docs.py::test_the_fuzzer_gets_its_corpus",
}
MODEL = """import numpy, qgemm
w = qgemm.quantize(numpy.ones((64, 256), "float32"), "int8_row")
qgemm.linear(numpy.ones((1, 256), "float16"), w)
"""


def list_followed(page):
    return [block for block in read_blocks(page) if (page, block.language) not in OWN_TESTS]


def list_unrun(blocks):
    return [str(block) for block in blocks if not Reader.find_action(block)]


def list_cases():
    for page in PAGES:
        if blocks := list_followed(page):
            yield pytest.param(page, False, id=page)
        if any(NEEDS_GPU in block.text for block in blocks):
            yield pytest.param(page, True, id=f"{page}-gpu", marks=pytest.mark.gpu)


def provide_onnx_model():
    onnx = pytest.importorskip("onnx")
    from frontends.onnx_models import model, node

    nodes = [node("DequantizeLinear", "q,s", "w"), node("MatMul", "x,w", "c"), node("Relu", "c")]
    constants = {"q": np.ones((64, 32), np.int8), "s": np.float32(0.5)}
    onnx.save(model(nodes, {"x": np.ones((4, 64), np.float32)}, constants), "mlp.onnx")


def provide_llama():
    from pytorch.tiny_models import make_model

    make_model().save_pretrained("my-llama")


def require_ptxas():
    if not shutil.which("ptxas"):
        pytest.skip("no ptxas")


def require_upstream_runner():
    if not shutil.which("mlir-runner-22"):
        pytest.skip("no mlir-runner-22")


def require_build_tree():
    require_ptxas()
    if not Path("build/cmake_install.cmake").exists():
        pytest.skip("a release has no build tree")


def require_sources():
    if not (ROOT / "CMakeLists.txt").exists():
        pytest.skip("a release has no sources")


# What a page takes for granted.
PREMISES = {
    "README.md": require_ptxas,
    "docs/guide/embedding.md": require_build_tree,
    "docs/internals/extending.md": require_sources,
    "docs/guide/host-calls.md": require_upstream_runner,
    "docs/guide/jax.md": lambda: pytest.importorskip("jax"),
    "docs/guide/onnx.md": provide_onnx_model,
    "docs/guide/pytorch.md": provide_llama,
    "docs/guide/tuning.md": lambda: Path("model.py").write_text(MODEL),
}
# What its Python leaves in `y`, where it asserts nothing itself.
RESULTS = {
    "README.md": lambda y: y.shape == (4, 256) and np.isfinite(y).all(),
    "docs/guide/onnx.md": lambda y: y.shape == (4, 32) and (y == 32).all(),
}


@pytest.fixture
def checkout(build_dir, tmp_path, monkeypatch):
    folder = tmp_path / "checkout"
    folder.mkdir()
    make_checkout(folder, build_dir)
    monkeypatch.chdir(folder)
    yield folder
    # An installation in it is large.
    shutil.rmtree(folder)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("page", "on_gpu"), list(list_cases()))
def test_a_page_works(page, on_gpu, checkout, build_dir, tmp_path):
    if on_gpu and qgemm.gpu_chip() != "sm_90a" and page == "docs/guide/embedding.md":
        pytest.skip("the page compiles for sm_90a")
    if page in PREMISES:
        PREMISES[page]()
    mock = MockGpu(build_dir, tmp_path).environment | {"MOCK_PATTERN": "1"}
    reader = Reader(checkout, None if on_gpu else mock)
    for block in list_followed(page):
        reader.follow(block)
    if page in RESULTS:
        assert RESULTS[page](reader.names["y"])


@pytest.mark.parametrize("page", PAGES)
def test_every_block_is_run(page):
    assert list_unrun(list_followed(page)) == []
    fences = re.findall(r"^[ >]*(?:```|~~~)", (ROOT / page).read_text(), re.MULTILINE)
    assert len(fences) == 2 * len(read_blocks(page))


@pytest.mark.parametrize(("page", "language"), OWN_TESTS)
def test_a_test_of_its_own_reads_the_blocks(page, language):
    file, name = OWN_TESTS[page, language].split("::")
    body = (ROOT / "test/python" / file).read_text().split(f"\ndef {name}(")[1].split("\n\n\n")[0]
    assert f'find_block("{page}", "{language}")' in body or f'read_blocks("{page}")' in body


def test_the_benchmarks_have_the_flags(tool):
    """Running them takes an H100 to itself."""
    pytest.importorskip("torch")
    flags = {}
    for block in read_blocks("docs/reference/performance.md"):
        for command in block.text.splitlines():
            script = re.search(r"benchmarks/\S+", command)[0]
            flags.setdefault(script, set()).update(re.findall(r"--[\w-]+", command))
    for script, used in flags.items():
        assert used <= set(
            re.findall(r"--[\w-]+", tool(sys.executable, ROOT / script, "-h").stdout)
        )


def test_the_readme_repeats_the_current_figures():
    rows = re.findall(r"^\| \d+, .*", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert len(rows) == 5
    assert set(rows) <= set((ROOT / "docs/reference/performance.md").read_text().splitlines())


def test_the_fuzzer_gets_its_corpus(checkout, tool):
    """Building the fuzzers takes minutes, so only their names are checked."""
    require_sources()
    configure, fill, fuzz = find_block("docs/internals/testing.md", "text").text.splitlines()
    option = re.search(r"-D(\w+)=ON", configure)[1]
    assert f"option({option} " in (ROOT / "test/CMakeLists.txt").read_text()
    tool(sys.executable, *fill.split()[1:])
    name, corpus = re.match(r"build/bin/qgemm-fuzz-(\w+) (\S+)", fuzz).groups()
    assert f"qgemm_add_fuzzer({name} " in (ROOT / "test/fuzz/CMakeLists.txt").read_text()
    assert any(Path(corpus).iterdir())


def test_a_block_that_nothing_runs_is_found():
    fences = ["c", "sh", "text", "text output", "", "python skip"]
    page = "".join(f"```{fence}\n```\n" for fence in fences)
    assert list_unrun(parse_blocks("new.md", page)) == [f"new.md:{n}" for n in (1, 5, 9, 11)]


@pytest.mark.parametrize(
    "page",
    [
        "```sh\ntrue\nfalse | cat\n```",
        "```sh\ntrue  # fails\n```",
        "```sh\necho one\n```\n```sh\necho two\n```\n```text output\none\n```",
        "```python\nassert False\n```",
        "```mlir from=examples/bf16_linear.mlir\n... qgemm.quantize ...\n```",
    ],
)
def test_a_wrong_page_fails(page, checkout):
    reader = Reader(checkout)
    *right, wrong = parse_blocks("new.md", page)
    for block in right:
        reader.follow(block)
    with pytest.raises(AssertionError):
        reader.follow(wrong)


@pytest.mark.parametrize(
    ("excerpt", "missing"),
    [
        ("%sum = add %x, %y : #layout\n...\nreturn ...  // the end", None),
        ("... mul ... i32", None),
        ("%sum = add %x, %y", "%sum = add %x, %y"),
        ("... mul ... f32", "... mul ... f32"),
        ("return ...\n... add ...", "... add ..."),
        ("... mul ...\n... mul ...", "... mul ..."),
    ],
)
def test_what_an_excerpt_matches(excerpt, missing):
    text = "  %1 = add  %arg0, %c1_i32 : #layout2\n  %2 = mul %1, %1 : i32\n  return %2\n"
    assert find_missing_line(excerpt, text) == missing
