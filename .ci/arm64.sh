#!/usr/bin/env bash
# Cross-compiles for ARM64. Under qemu, it runs the kernels' tests and holds the logits against transformers'.
set -euo pipefail
cd "$(dirname "$0")/.."

build=$PWD/build-arm64
root=$build/root
tools/setup_packages.sh build arm64 qemu

# The libraries are unpacked apart, since some of them cannot be installed beside this machine's own.
packages=(libfmt-dev nlohmann-json3-dev libcli11-dev libtoml11-dev libpcre2-dev libutf8proc-dev liburing-dev libedit-dev libxxhash-dev
  libcurl4-openssl-dev libssl-dev libzstd-dev zlib1g-dev libjpeg-dev libpng-dev libwebp-dev libgif-dev libtiff-dev
  libavif-dev libheif-dev libboost1.81-dev libjs-marked libgtest-dev libgmock-dev libvulkan-dev)
if [ "$(cat "$root/packages" 2>/dev/null)" != "${packages[*]}" ]; then
  rm -rf "$root"
  mkdir -p "$build"/apt/{lists,archives}/partial
  apt=(apt-get -qq -oAPT::Architecture=arm64 -oAPT::Architectures=arm64 -oAPT::Sandbox::User="$(id -un)"
    -oDir::State="$build/apt" -oDir::State::status=/dev/null -oDir::Cache="$build/apt" -oDebug::NoLocking=1)
  "${apt[@]}" update || true
  "${apt[@]}" install --download-only -y --no-install-recommends "${packages[@]}"
  # The cross compiler has its own copies of these, and two versions do not mix.
  rm -f "$build"/apt/archives/{libc6-dev,libstdc++-12-dev,libgcc-12-dev}_*.deb
  for package in "$build"/apt/archives/*.deb; do dpkg -x "$package" "$root.partial"; done
  find "$root.partial" -type l -lname '/*' -printf '%l\0%p\0' | while IFS= read -rd '' target && IFS= read -rd '' link; do
    ln -sfn "$root$target" "$link"
  done
  echo "${packages[*]}" >"$root.partial/packages"
  mv "$root.partial" "$root"
fi

# A Cortex-A76 is the oldest kind of core that has the dot products.
export QEMU_LD_PREFIX=$root QEMU_CPU=cortex-a76
export PKG_CONFIG_SYSROOT_DIR=$root PKG_CONFIG_LIBDIR=$root/usr/lib/aarch64-linux-gnu/pkgconfig:$root/usr/share/pkgconfig
cmake -S . -B "$build" -G Ninja --log-level=WARNING -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_SYSROOT="$root" -DCMAKE_CROSSCOMPILING_EMULATOR=qemu-aarch64 \
  -DCMAKE_PROJECT_INCLUDE="$PWD/.ci/quick_build.cmake"
cmake --build "$build" --target demo backend_tests
qemu-aarch64 "$build/tests/backend/backend_tests" --gtest_brief=1 --gtest_filter='Tiles.*:*/neon_prompt:*/neon'

printf '#!/bin/sh\nexec qemu-aarch64 "%s" "$@"\n' "$build/sluice" >"$build/emulated"
chmod +x "$build/emulated"
"$build/emulated" info demo | grep 'CPU (neon'
make venv
SLUICE_BINARY=$build/emulated "${VENV:-.venv}/bin/python" -m pytest tests/e2e/test_logits.py -n auto \
  -k 'prompt-then-decode and cpu'
