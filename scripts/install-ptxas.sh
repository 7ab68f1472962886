#!/usr/bin/env bash
# Puts the releases of ptxas whose machine code the tests check into FOLDER/bin, and a disassembler.
# Usage: install-ptxas.sh FOLDER, with FOLDER/bin/python or else python3 on the PATH.
set -euo pipefail
folder=$(realpath "$1")
python=$folder/bin/python
[[ -x $python ]] || python=python3
mkdir -p "$folder/bin"

# install NAME REQUIREMENT PATH_IN_THE_WHEEL
install() {
  [[ -x $folder/bin/$1 ]] && return
  "$python" -m pip install --quiet --disable-pip-version-check --no-deps --upgrade \
    --target "$folder/cuda/$1" "$2"
  ln -sfr "$folder/cuda/$1/nvidia/$3" "$folder/bin/$1"
}
install ptxas-12.9 nvidia-cuda-nvcc-cu12==12.9.86 cuda_nvcc/bin/ptxas
install ptxas-13.0 nvidia-cuda-nvcc==13.0.88 cu13/bin/ptxas
install ptxas-13.5 nvidia-cuda-nvcc==13.5.79.post1 cu13/bin/ptxas

# Only CUDA 12's disassembler reads Volta's code, and only conda-forge has it alone.
if [[ ! -x $folder/bin/nvdisasm-12 ]] && command -v micromamba >/dev/null; then
  micromamba create --quiet --yes --prefix "$folder/cuda/nvdisasm-12" -c conda-forge \
    cuda-nvdisasm=12.9
  ln -sfr "$folder/cuda/nvdisasm-12/bin/nvdisasm" "$folder/bin/nvdisasm-12"
fi
