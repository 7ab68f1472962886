"""Formats on the vectors of hand-written kernels, bit for bit against NumPy."""

import numpy as np
import pytest

import qgemm
from support import quantization_reference as reference
from support.element_types import FLOATS
from support.known_chips import gpu_runs
from support.quantization_reference import E4M3, F16, INT8, SPECS, Spec, assert_same_bits

NAMES = {dtype: name for name, dtype in FLOATS.items()}
# Blocks within a lane's pair, across some of the lanes, and out of step with them.
FORMATS = SPECS | {
    "int8_2x2": Spec(INT8, (2, 2)),
    "fp8_4x4": Spec(E4M3, (4, 4), F16),
    "int8_1x12": Spec(INT8, (1, 12)),
    "fp8_1x1": Spec(E4M3, (1, 1)),
}


class Kernel:
    """Works on vectors that one thread holds, or that a warp shares."""

    def __init__(self, holder):
        self.is_warp = holder == "warp"
        self.shape = (16, 40) if self.is_warp else (4, 37)
        self.arguments, self.results, self.arrays = [], [], []
        self.lines = ["%c0 = arith.constant 0 : index"]
        if self.is_warp:
            self.lines += [
                "%a = arith.constant dense<0.0> : vector<16x16xf16>",
                "%b = arith.constant dense<0.0> : vector<40x16xf16>",
                "%zeros = qgemm.mma %a, %b : vector<16x16xf16>, vector<40x16xf16> -> !reals",
            ]
        else:
            self.lines += ["%zeros = arith.constant dense<0.0> : !reals"]

    def read(self, name, array, element):
        type = describe(array.shape, element)
        self.arguments.append(f"%{name}_in: memref<{type}>")
        self.arrays.append(array)
        self.lines += [
            f"%{name}_pad = ub.poison : {element}",
            f"%{name} = vector.transfer_read %{name}_in[%c0, %c0], %{name}_pad"
            f" : memref<{type}>, vector<{type}>",
        ]

    def write(self, name, shape, element):
        type = describe(shape, element)
        self.results.append(f"%{name}_out: memref<{type}>")
        self.lines.append(
            f"vector.transfer_write %{name}, %{name}_out[%c0, %c0] : vector<{type}>, memref<{type}>"
        )

    def share(self, name, source):
        """The same numbers, which a product makes a warp's matrix."""
        self.lines.append(f"%{name} = arith.subf %{source}, %zeros : !reals")

    def run(self, backend):
        text = f"""!reals = vector<{describe(self.shape, "f32")}>
        gpu.module @kernels {{
          gpu.func @f({", ".join(self.arguments + self.results)}) kernel attributes {{
              qgemm.launch = {{blocks = 1, threads = {32 if self.is_warp else 1},
                               results = {len(self.results)}}}}} {{
            {chr(10).join(self.lines)}
            gpu.return
          }}
        }}"""
        return qgemm.compile(text, backend=backend)(*self.arrays)


def describe(shape, element):
    return "x".join([*map(str, shape), element])


def spell(spec):
    code = f"i{spec.bits}" if spec.is_integer else NAMES[spec.code]
    fields = [code, *["unsigned"] * (spec.is_integer and spec.code[0] == 0)]
    fields.append(f"block = [{', '.join(str(extent or 'all') for extent in spec.block)}]")
    fields.append(f"scale = {NAMES[spec.scale]}")
    fields += ["zero = i8"] * spec.asymmetric + ["global = f32"] * spec.two_level
    return code, f"format(#qgemm.format<{', '.join(fields)}>)"


def to_words(codes, bits, word):
    data = reference.pack(codes, bits).view(np.uint8)
    return np.pad(data, [(0, 0), (0, -data.shape[1] % (word // 8))]).view(f"i{word // 8}")


def check_both_ways(holder, spec, word, backend, rule=None):
    kernel = Kernel(holder)
    x = reference.make_input(kernel.shape)
    expected = reference.encode(x, spec, rule=rule)
    words = to_words(expected.codes, spec.bits, word)
    (code, format), blocks, scale = spell(spec), expected.scales.shape, NAMES[spec.scale]
    codes = f"vector<{describe(x.shape, code)}>"
    packed = f"vector<{describe(words.shape, f'i{word}')}>"

    kernel.read("input", x, "f32")
    kernel.share("x", "input")
    names = ["%q", "%s", *["%z"] * spec.asymmetric, *["%g"] * spec.two_level]
    recipe = f"recipe(#qgemm.recipe<{rule}>)" if rule else ""
    kernel.lines += [
        f"{', '.join(names)} = qgemm.quantize %x {format} {recipe} : !reals",
        f"%w = qgemm.pack %q : {codes} -> {packed}",
    ]
    kernel.write("w", words.shape, f"i{word}")
    kernel.write("s", blocks, scale)
    wanted, operands = [words, expected.scales], ""

    kernel.read("words", words, f"i{word}")
    kernel.read("scales", expected.scales, scale)
    if spec.asymmetric:
        kernel.write("z", blocks, "i8")
        wanted.append(expected.zeros.astype(np.int8))
        kernel.read("points", wanted[-1], "i8")
        operands += f"zero(%points : vector<{describe(blocks, 'i8')}>)"
    if spec.two_level:
        operands += "global(%g)"
    kernel.lines += [
        f"%codes = qgemm.unpack %words : {packed} -> {codes}",
        f"%decoded = qgemm.dequantize %codes, %scales {operands} {format}"
        f" : {codes}, vector<{describe(blocks, scale)}> -> !reals",
    ]
    kernel.share("y", "decoded")
    kernel.write("y", x.shape, "f32")
    wanted.append(reference.decode(expected, spec))
    for found, each in zip(kernel.run(backend), wanted, strict=True):
        assert_same_bits(found, each)


@pytest.mark.parametrize(
    ("name", "word"), [(name, (8, 32, 16)[turn % 3]) for turn, name in enumerate(FORMATS)]
)
@pytest.mark.parametrize("holder", ["thread", "warp"])
def test_a_format_both_ways(holder, name, word, device_backend):
    check_both_ways(holder, FORMATS[name], word, device_backend)


def test_a_recipe(device_backend):
    check_both_ways("warp", SPECS["mxfp4"], 8, device_backend, "rceil")


@pytest.mark.parametrize(
    ("recipe", "name"),
    [
        *((each, "nvfp4") for each in ("modelopt", "compressed_tensors", "transformer_engine")),
        *((each, "mxfp4") for each in ("torchao", "gguf", "deepgemm")),
    ],
)
def test_a_producers_recipe_gives_what_it_gives_on_tensors(recipe, name, device_backend):
    kernel, spec = Kernel("warp"), SPECS[name]
    x = np.float32(np.random.default_rng(0).normal(size=kernel.shape))
    (code, format), scale = spell(spec), NAMES[spec.scale]
    blocks = describe((16, -(-40 // spec.block[1])), scale)
    vectors = f"""%q, %s{", %g" * spec.two_level} = qgemm.quantize %x {format}
        recipe(#qgemm.recipe<{recipe}>) : vector<16x40xf32>
      %y = qgemm.dequantize %q, %s {"global(%g)" * spec.two_level} {format}
        : vector<16x40x{code}>, vector<{blocks}> -> vector<16x40xf32>"""
    kernel.read("input", x, "f32")
    kernel.share("x", "input")
    kernel.lines.append(vectors)
    kernel.share("z", "y")
    kernel.write("z", x.shape, "f32")
    tensors = f"""func.func @f(%x: tensor<16x40xf32>) -> tensor<16x40xf32> {{
      {vectors.replace("vector<", "tensor<")}
      return %y : tensor<16x40xf32>
    }}"""
    assert_same_bits(kernel.run(device_backend), qgemm.compile(tensors, backend="eval")(x))


@pytest.mark.parametrize("holder", ["thread", "warp"])
def test_an_order_both_ways(holder, device_backend):
    kernel = Kernel(holder)
    x = np.float32(np.random.default_rng(0).integers(-8, 8, kernel.shape))
    words = to_words(np.int8(x).T.copy(), 4, 8)
    codes, packed = (
        f"vector<{describe(*each)}>" for each in [(x.shape, "i4"), (words.shape, "i8")]
    )
    kernel.read("input", x, "f32")
    kernel.read("words", words, "i8")
    kernel.share("x", "input")
    kernel.lines += [
        f"%q = qgemm.convert %x : !reals -> {codes}",
        f"%w = qgemm.pack %q order(#qgemm.order<transposed>) : {codes} -> {packed}",
        f"%codes = qgemm.unpack %words order(#qgemm.order<transposed>) : {packed} -> {codes}",
        f"%decoded = qgemm.convert %codes : {codes} -> !reals",
    ]
    kernel.share("y", "decoded")
    kernel.write("w", words.shape, "i8")
    kernel.write("y", x.shape, "f32")
    for found, wanted in zip(kernel.run(device_backend), (words, x), strict=True):
        np.testing.assert_array_equal(found, wanted)


def test_a_reduction_of_a_matrix_is_an_ordinary_vector(device_backend):
    kernel = Kernel("warp")
    x = np.float32(np.random.default_rng(0).integers(-99, 99, kernel.shape))
    kernel.read("input", x, "f32")
    kernel.share("x", "input")
    kernel.lines += [
        "%top = qgemm.block_reduce maximum %x [1, all] : !reals -> vector<16x1xf32>",
        "%tops = vector.broadcast %top : vector<16x1xf32> to !reals",
        "%y = arith.subf %x, %tops : !reals",
        "%sums = qgemm.block_reduce add %x [2, 4] : !reals -> vector<8x10xf32>",
        "%turned = vector.transpose %sums, [1, 0] : vector<8x10xf32> to vector<10x8xf32>",
        "%wide = qgemm.block_broadcast %turned [2, 5] : vector<10x8xf32> -> vector<20x40xf32>",
        "%part = vector.extract_strided_slice %wide {offsets = [0], sizes = [16], strides = [1]}"
        " : vector<20x40xf32> to !reals",
        "%copy = qgemm.block_broadcast %part [1, 1] : !reals -> !reals",
    ]
    kernel.share("z", "copy")
    kernel.write("y", x.shape, "f32")
    kernel.write("z", x.shape, "f32")
    y, z = kernel.run(device_backend)
    np.testing.assert_array_equal(y, x - x.max(1, keepdims=True))
    sums = x.reshape(8, 2, 10, 4).sum((1, 3))
    np.testing.assert_array_equal(z, sums.T.repeat(2, 0).repeat(5, 1)[:16])


@pytest.mark.parametrize("chip", ["sm_90a", "sm_100a"])
def test_the_example(examples, chip, device_backend):
    if device_backend == "gpu" and not gpu_runs(chip):
        pytest.skip(f"{qgemm.gpu_chip()} cannot run {chip}")
    # The sums are exact. Every gate is over 20, where silu(gate) is gate in f32.
    random = np.random.default_rng(0)
    x, up = random.integers(0, 3, (77, 256)), random.integers(-2, 3, (128, 256))
    gate = random.integers(0, 2, (128, 256))
    assert (x @ gate.T).min() > 20
    swiglu = qgemm.compile(examples / "user_swiglu_nvfp4.mlir", chip, device_backend)
    data, scales = swiglu(*(np.float16(each) for each in (x, gate, up)), 9.5)
    expected = reference.encode((x @ gate.T) * (x @ up.T), SPECS["nvfp4"], 9.5)
    assert_same_bits(scales, expected.scales)
    assert_same_bits(data, reference.pack(expected.codes, 4))
    assert ("e2m1x2" in swiglu.ptx) == (chip == "sm_100a")
