#!/usr/bin/env bash
# Writes a release for x86_64 or aarch64 into build-dist: build.sh ARCHITECTURE [CUDA_ARCHITECTURES]
# A second run compiles only what has changed.
set -euo pipefail
cd "$(dirname "$0")/../.."

export DIST_ARCH=${1-} DIST_WORK=$PWD/build-dist/${1-}
scripts=packaging/dist
# Code for 8.0 also runs on 8.6 and 8.9. For any other card from 9.0 on, the driver compiles the PTX.
cards=${2:-75-real;80-real;90;120-real}
case $DIST_ARCH in
  x86_64) cuda=(-DSLUICE_CUDA=ON -DCMAKE_CUDA_ARCHITECTURES="$cards") ;;
  aarch64) cuda=() ;;
  *) echo "The architecture is x86_64 or aarch64, not '$DIST_ARCH'." >&2 && exit 2 ;;
esac
if [ "$(uname -sm)" != "Linux x86_64" ]; then
  echo "Releases are built on x86-64 Linux, also those for ARM64." >&2
  exit 1
fi

# Other compilers or libraries start the build afresh.
recipe=$(cat $scripts/{environment.sh,libraries.sh,*.cmake,*.map} | sha256sum)
if [ "$(cat "$DIST_WORK/recipe" 2>/dev/null)" != "$recipe" ]; then
  rm -rf "$DIST_WORK"
  mkdir -p "$DIST_WORK"
  $scripts/environment.sh
  echo "$recipe" >"$DIST_WORK/recipe"
fi
$scripts/libraries.sh

javascript=/usr/share/javascript
cmake -S . -B "$DIST_WORK/build" -G Ninja --log-level=WARNING --toolchain "$PWD/$scripts/toolchain.cmake" "${cuda[@]}" \
  -DSLUICE_TESTS=OFF -DCMAKE_INSTALL_LIBDIR=lib -DSLUICE_PDFIUM_PLATFORM="manylinux2014_$DIST_ARCH" \
  -DSLUICE_MARKED_JS=$javascript/marked/marked.min.js -DSLUICE_KATEX_JS=$javascript/katex/katex.min.js \
  -DSLUICE_HIGHLIGHT_JS=$javascript/highlight.js/highlight.min.js
cmake --build "$DIST_WORK/build"

tools/setup_venv.sh build-dist/venv $scripts/requirements.txt
build-dist/venv/bin/python $scripts/release.py "$DIST_WORK"
