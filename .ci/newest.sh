#!/usr/bin/env bash
# Checks that the sources compile with conda-forge's newest GCC and libraries, or with its Clang: newest.sh [clang]
# No code is generated.
set -euo pipefail
cd "$(dirname "$0")/.."

if ! command -v micromamba >/dev/null; then
  echo "The newest libraries come from conda-forge: install micromamba." >&2
  exit 1
fi
case ${1-gcc} in
  gcc) package=gxx_linux-64 compiler=x86_64-conda-linux-gnu-g++ ;;
  clang) package=clangxx compiler=clang++ ;;
  *) echo "The compiler is gcc or clang, not '$1'." >&2 && exit 2 ;;
esac

build=$PWD/build-newest-${1-gcc}
root=$build/root
tools/setup_packages.sh build
[ -x "$root/bin/$compiler" ] && [ -d "$root/include/vulkan" ] ||
  micromamba create -q -y -p "$root" --override-channels -c conda-forge $package cmake fmt \
  libboost-devel nlohmann_json cli11 toml11 pcre2 libutf8proc liburing libedit xxhash libcurl openssl zlib zstd libjpeg-turbo \
  libpng libwebp-base giflib libtiff libavif libheif libvulkan-headers

# At a greater depth, pkg-config asks for packages that only static libraries need.
PKG_CONFIG_LIBDIR=$root/lib/pkgconfig:$root/share/pkgconfig "$root/bin/cmake" -S . -B "$build" -G Ninja --log-level=WARNING \
  -DCMAKE_CXX_COMPILER="$root/bin/$compiler" -DCMAKE_CXX_COMPILER_LAUNCHER= -DCMAKE_PREFIX_PATH="$root" -DSLUICE_TESTS=OFF \
  -DPKG_CONFIG_ARGN=--maximum-traverse-depth=1
cd "$build"
ninja -t commands sluice libsluice | sed -n 's/ -MD .* -c / -fsyntax-only /p' | grep -v page_files.cpp |
  xargs -d '\n' -P "${JOBS:-$(nproc)}" -n 1 sh -c
echo "The sources compile with" \
  "$(cd "$root/conda-meta" && echo {$package,fmt,libboost-headers}-[0-9]* | sed -E 's/-[^- ]*\.json//g')"
