#!/usr/bin/env bash
# Installs a shader compiler, the validation layers and lavapipe, Mesa's Vulkan driver for the CPU. Prints their folder.
# Debian 12's are too old for cooperative matrices. The compiler is pinned, since another gives other SPIR-V.
set -euo pipefail
cd "$(dirname "$0")/.."

root=${VULKAN_TOOLS:-$PWD/build-vulkan-tools}
if [ ! -x "$root/bin/glslc" ]; then
  if ! command -v micromamba >/dev/null; then
    echo "The Vulkan tools come from conda-forge: install micromamba." >&2
    exit 1
  fi
  micromamba create -q -y -p "$root" --override-channels -c conda-forge shaderc=2026.3 glslang=16.6.0 \
    spirv-tools=2026.4 mesa-lavapipe=26.2 vulkan-validation-layers=1.4.341 libvulkan-loader >&2
fi
echo "$root"
