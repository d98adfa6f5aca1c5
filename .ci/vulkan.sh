#!/usr/bin/env bash
# Runs the Vulkan back end on lavapipe under the validation layers, with the build in BUILD: vulkan.sh [all]
# Compiling kernels takes most of the time, so without `all` it runs a choice of the tests. A skipped test is a failure.
set -euo pipefail
cd "$(dirname "$0")/.."

build=$(realpath "${BUILD:-build}")
python=${VENV:-.venv}/bin/python
root=$(tools/setup_vulkan.sh)
tools/compile_shaders.sh --check

export SLUICE_BINARY=$build/sluice SLUICE_TEST_VULKAN=1 FAKE_GPU_LOADER=$root/lib/libvulkan.so.1
export LD_LIBRARY_PATH=$root/lib MESA_SHADER_CACHE_DIR=$build/mesa-cache
VK_DRIVER_FILES=$(echo "$root"/share/vulkan/icd.d/lvp_icd.*.json)
export VK_DRIVER_FILES VK_LAYER_PATH=$root/share/vulkan/explicit_layer.d VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation
# The first complaint ends the program. test_vulkan.py checks that it does.
export VK_KHRONOS_VALIDATION_DEBUG_ACTION=VK_DBG_LAYER_ACTION_LOG_MSG,VK_DBG_LAYER_ACTION_BREAK

logs=$(mktemp -d)
trap 'rm -r "$logs"' EXIT

# check NAME COMMAND...: shows what it printed, and fails unless some tests passed and none was skipped.
check() {
  local log=$logs/$1 status=0
  "${@:2}" >"$log" 2>&1 || status=$?
  printf '%s\n%s\n' "-- $1" "$(cat "$log")"
  if ((status == 0)) && ! grep -qi skipped "$log" && grep -qE 'PASSED +\] [1-9]|[1-9][0-9]* passed' "$log"; then
    return
  fi
  echo "Vulkan's tests failed or were skipped: $1" >&2
  return 1
}

unit() {
  SLUICE_VULKAN_KERNELS=$1 "$build/tests/$2/$2_tests" --gtest_brief=1 --gtest_filter="$3"
}

# Both paths read the types with the same code, and compiling a prompt's kernel for each takes minutes.
plain='*vulkan_*:-*EveryFormat*/vulkan_prompt'
at_each_level='*BothPrecisions*/vulkan_prompt:*AnyGrouping/vulkan_prompt'
with_dots='*EveryFormat*/vulkan_decode:*BothPrecisions*/vulkan_decode:*ALoneToken*/vulkan_decode:*WithoutOverflow/vulkan_decode'
with_matrices='*AttendsAcrossPages*/vulkan_prompt:*BesideASink/vulkan_prompt'
# Vulkan's own tests, and of those for each device a few that take in every kind of layer and of state.
models='test_vulkan or vulkan and (prompt-then-decode and (odd or mlx-qwen4_moe or granitemoe)'
models+=' or batches_and_drafts and vulkan-8 or reused_state or guesses_match and prompt-then-decode-dflash2-4bit)'
files=(tests/e2e/test_{vulkan,logits,qwen4_state,reuse,drafters}.py)
batches='*OtherRows*/vulkan_prompt_resident:*RejectedDraft*/vulkan_decode_resident'
if [ "${1-}" = all ]; then
  plain='*vulkan_*' at_each_level='*/vulkan_*' batches='*/vulkan_*' models=vulkan files=(tests/e2e)
fi

kernels() {
  check plain unit plain backend "$plain"
  check dots unit dots backend "$at_each_level:$with_dots"
  check matrices unit matrices backend "$at_each_level:$with_matrices"
  check caches unit plain experts '*/vulkan'
  check batches unit plain engine "$batches"
}

kernels &
kernels=$!
failed=0
check models "$python" -m pytest "${files[@]}" -q -k "$models" || failed=1
wait "$kernels" || failed=1
exit "$failed"
