#!/usr/bin/env bash
# Fills dist with all that a machine without LLVM needs to use and test qgemm.
set -euo pipefail
cd "$(dirname "$0")/.."
tree=dist

rm -rf $tree
for component in Unspecified Tests; do
  cmake --install build --strip --prefix $tree --component $component >/dev/null
done
tar -c --exclude __pycache__ python/qgemm benchmarks docs examples test ./*.md pyproject.toml | tar -x -C $tree

needs=$(ldd $tree/lib/libqgemm.so)
if grep -E 'LLVM|MLIR' <<<"$needs"; then
  echo "error: expected a build with QGEMM_SELF_CONTAINED=ON, but it needs the libraries above" >&2
  exit 1
fi
du -sh $tree
