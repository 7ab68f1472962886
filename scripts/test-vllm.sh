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
check() {
  install "$folder/$1" "vllm==$1"
  OMP_NUM_THREADS=1 PYTHONPATH=$folder/$1:$folder/common \
    "$python" -m pytest test/python/serving --basetemp "$folder/tmp-$1" "${@:2}"
}
# Side by side, since each keeps only one core busy.
checks=()
for version in 0.26.0 0.36.0; do
  (check "$version" "$@" 2>&1 | sed -u "s/^/vLLM $version: /") &
  checks+=($!)
done
status=0
for each in "${checks[@]}"; do
  wait "$each" || status=1
done
exit "$status"
