#!/usr/bin/env bash
# Prints the path of nvcc. On a machine without one, it first installs NVIDIA's Python packages of it.
set -euo pipefail

command -v nvcc && exit
ls /usr/local/cuda/bin/nvcc 2>/dev/null && exit

folder=$PWD/.venv-nvcc
if ! tools/setup_venv.sh "$folder" .ci/requirements-nvcc.txt >&2; then
  echo "The CUDA code cannot be checked: nvcc is not on PATH, and installing it failed." >&2
  exit 1
fi
toolkit=$(echo "$folder"/lib/python3*/site-packages/nvidia/cu13)
# nvcc and CMake look for these names, which a Python package cannot hold because they are links.
ln -sfn lib "$toolkit/lib64"
ln -sfn libcudart.so.13 "$toolkit/lib/libcudart.so"
echo "$toolkit/bin/nvcc"
