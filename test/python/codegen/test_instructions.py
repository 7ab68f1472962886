"""What conversions cost in PTX, and that ptxas accepts them on every chip."""

import itertools
import re

import pytest

from support.known_chips import CHIPS

NARROW = ["f16", "bf16", "f8E4M3FN", "f8E5M2", "f8E8M0FNU", "f4E2M1FN", "i2", "i4", "i8", "i16"]


def kernel(name, source, result, body):
    return f"""
    gpu.func @{name}(%in: !llvm.ptr<1>, %out: !llvm.ptr<1>) kernel {{
      %x = llvm.load %in {{alignment = 16 : i64}} : !llvm.ptr<1> -> {source}
      {body}
      llvm.store %y, %out {{alignment = 16 : i64}} : {result}, !llvm.ptr<1>
      gpu.return
    }}"""


def to_ptx(tool, kernels, chip):
    text = f"gpu.module @kernels {{ {''.join(kernels)} }}"
    lowered = tool("qgemm-opt", f"--qgemm-lower-to-nvvm=chip={chip}", input=text).stdout
    return tool("qgemm-translate", "--emit-ptx", input=lowered).stdout


def count_arithmetic(ptx):
    opcodes = re.findall(r"^\t([a-z]\w*)\.", ptx, re.MULTILINE)
    return sum(opcode not in ("ld", "st") for opcode in opcodes)


def assemble(tool, ptx, chip, folder):
    (folder / "kernels.ptx").write_text(ptx)
    # CUDA 13 has dropped sm_70, but reads its PTX.
    architecture = "sm_75" if chip == "sm_70" else chip
    tool("ptxas", "-O0", f"-arch={architecture}", "kernels.ptx", "-o", "kernels.cubin", cwd=folder)
    assert (folder / "kernels.cubin").stat().st_size


@pytest.mark.parametrize("chip", CHIPS)
def test_conversions_and_math_assemble(tool, chip, tmp_path):
    kernels = []
    for element, length in itertools.product(NARROW, ["", "3x", "16x"]):
        wide, narrow = (f"vector<{length}{t}>" if length else t for t in ("f32", element))
        rounding = "rounding(up)" if element == "f8E8M0FNU" else ""
        body = f"""%codes = qgemm.convert %x {rounding} saturate : {wide} -> {narrow}
            %y = qgemm.convert %codes : {narrow} -> {wide}"""
        kernels.append(kernel(f"convert_{length}{element}", wide, wide, body))
    for name, flags in itertools.product(["exp", "log", "tanh", "erf", "sin"], ["none", "afn"]):
        body = f"""%z = math.{name} %x fastmath<{flags}> : vector<2xbf16>
            %y = arith.maximumf %x, %z : vector<2xbf16>"""
        kernels.append(kernel(f"{name}_{flags}", "vector<2xbf16>", "vector<2xbf16>", body))
    ptx = to_ptx(tool, kernels, chip)
    assert ptx.count(".entry") == len(kernels)
    assert ".extern" not in ptx
    assert ".local" not in ptx
    assemble(tool, ptx, chip, tmp_path)


@pytest.mark.parametrize("chip", CHIPS)
def test_the_hand_written_example_assembles(tool, examples, chip, tmp_path):
    lowered = tool("qgemm-opt", examples / "user_kernel.mlir", f"--qgemm-lower-to-nvvm=chip={chip}")
    ptx = tool("qgemm-translate", "--emit-ptx", input=lowered.stdout).stdout
    assemble(tool, ptx, chip, tmp_path)


@pytest.mark.parametrize(
    ("element", "width", "chip", "limit"),
    [
        ("f4E2M1FN", 4, "sm_70", 8),
        ("f4E2M1FN", 4, "sm_90a", 5.5),
        ("f4E2M1FN", 4, "sm_100a", 2),
        ("f8E4M3FN", 8, "sm_90a", 1),
        ("i8", 8, "sm_90a", 1.75),
        ("bf16", 16, "sm_90a", 0.75),
    ],
)
def test_instructions_per_element(tool, element, width, chip, limit):
    count = 32
    wide, narrow = f"vector<{count}xf32>", f"vector<{count}x{element}>"
    words = f"vector<{count * width // 32}xi32>"
    body = f"""%codes = qgemm.convert %x {"" if width == 16 else "saturate"} : {wide} -> {narrow}
        %y = vector.bitcast %codes : {narrow} to {words}"""
    ptx = to_ptx(tool, [kernel("convert", wide, words, body)], chip)
    assert count / 2 <= count_arithmetic(ptx) <= limit * count


@pytest.mark.parametrize("chip", ["sm_70", "sm_90a"])
@pytest.mark.parametrize("count", [2, 4, 8])
def test_short_fp4_vectors_take_at_most_ten_instructions_each(tool, chip, count):
    wide, narrow = f"vector<{count}xf32>", f"vector<{count}xf4E2M1FN>"
    word = f"vector<1xi{4 * count}>"
    body = f"""%codes = arith.truncf %x : {wide} to {narrow}
        %y = vector.bitcast %codes : {narrow} to {word}"""
    ptx = to_ptx(tool, [kernel("convert", wide, word, body)], chip)
    assert count <= count_arithmetic(ptx) <= 10 * count
