#!/usr/bin/env bash
# Tests the plugin against the oldest and the newest vLLM that it supports, without a GPU.
# Each goes into a folder of its own, and uses the PyTorch of test/python/requirements-*.txt.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-.venv/bin/python}
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

install() {
  "$python" -m pip install --quiet --disable-pip-version-check --no-deps --no-compile --target "$@"
}
install "$folder/common" -r test/python/serving/requirements.txt
for version in 0.26.0 0.36.0; do
  install "$folder/$version" "vllm==$version"
  PYTHONPATH=$folder/$version:$folder/common "$python" -m pytest test/python/serving "$@"
done
