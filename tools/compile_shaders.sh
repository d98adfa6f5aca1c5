#!/usr/bin/env bash
# Compiles the Vulkan back end's shaders into the SPIR-V files that the repository keeps, so that a build needs no
# shader compiler: compile_shaders.sh [--check]
# With --check it changes nothing, and fails if those files are not what the sources give.
set -euo pipefail
cd "$(dirname "$0")/.."

glslc=${GLSLC:-$(tools/setup_vulkan.sh)/bin/glslc}
folder=src/backend/vulkan
fresh=$(mktemp -d)
trap 'rm -r "$fresh"' EXIT

for source in "$folder"/shaders/*.comp; do
  "$glslc" --target-env=vulkan1.2 -O -Werror "$source" -o "$fresh/$(basename "$source" .comp).spv"
done
if diff -rq "$fresh" "$folder/spirv" >/dev/null; then exit 0; fi
if [ "${1-}" = --check ]; then
  echo "$folder/spirv does not match the shaders; run tools/compile_shaders.sh" >&2
  exit 1
fi
rm -f "$folder"/spirv/*.spv
cp "$fresh"/*.spv "$folder/spirv"
