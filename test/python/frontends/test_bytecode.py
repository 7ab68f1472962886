"""Bytecode carries the dialect's version."""

import pytest

import qgemm


@pytest.fixture
def bytecode(tool, examples, tmp_path):
    tool("qgemm-opt", examples / "fp8_linear.mlir", "--emit-bytecode", "-o", tmp_path / "f.mlirbc")
    return (tmp_path / "f.mlirbc").read_bytes()


def test_bytecode_gives_the_same_kernel(bytecode, examples):
    ptx = [
        qgemm.compile(source, backend="eval").ptx
        for source in (bytecode, examples / "fp8_linear.mlir")
    ]
    assert ptx[0] == ptx[1]


def test_a_newer_version_is_refused(bytecode):
    # A version section has the id 7. Its length and the version are stored as 2n + 1.
    version_1, version_2 = bytes([7, 3, 3]), bytes([7, 3, 5])
    with pytest.raises(qgemm.Error, match=r"expected version 1 of the qgemm dialect .* but got 2"):
        qgemm.compile(bytecode.replace(version_1, version_2, 1), backend="eval")
