#!/usr/bin/env bash
# Compiles and links the program for Apple silicon, against zig's libc++ and its copies of macOS's headers and symbols.
# The other libraries are stubs, with the names that this system's copies export. Nothing is run.
set -euo pipefail
cd "$(dirname "$0")/.."

build=$PWD/build-macos
tools/setup_packages.sh build python
tools/setup_venv.sh .venv-zig .ci/requirements-zig.txt
zig=$(echo "$PWD"/.venv-zig/lib/python3*/site-packages/ziglang/zig)
multiarch=$(g++ -print-multiarch)

# The libraries' headers, without those of this system beside them.
mkdir -p "$build/include"
for name in CLI toml{,.hpp} avif boost curl fmt gif_lib.h histedit.h j{config,error,morecfg,peglib}.h libheif nlohmann openssl \
  png{,conf,libconf}.h tiff{,conf,io,vers}.h webp vulkan vk_video pcre2.h utf8proc.h xxhash.h z{conf,lib,std,std_errors}.h; do
  for header in {/usr/include,"/usr/include/$multiarch"}/"$name"; do
    [ ! -e "$header" ] || cp -rLu "$header" "$build/include"
  done
done

symbols=$(nm -D --defined-only --format=just-symbols --without-symbol-versions \
  /usr/lib/"$multiarch"/lib{avif,crypto,curl,edit,gif,heif,jpeg,pcre2-8,png,tiff,utf8proc,webp,webpdemux,xxhash,z,zstd}.so |
  grep -E '^[A-Za-z][A-Za-z0-9_]*$' | sort -u | sed 's/^/_/' | paste -sd,)
cat >"$build/libraries.tbd" <<END
--- !tapi-tbd
tbd-version: 4
targets: [ arm64-macos ]
install-name: /usr/local/lib/libraries.dylib
exports:
  - targets: [ arm64-macos ]
    symbols: [ _iconv, _iconv_open, _iconv_close, ${symbols//,/, } ]
...
END

# CMake only says which files an ARM64 build has, a folder in each.
cmake -S . -B "$build" -G Ninja --log-level=WARNING -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DSLUICE_TESTS=OFF
cmake -DOUTPUT="$build/src/server/page_files.cpp" -DFILES=src/server/web/index.html -P src/server/embed_files.cmake
mapfile -t files < <(ninja -C "$build" -t commands sluice libsluice | sed -n 's/.* -c //p' | grep -v 'linux[^/]*$')
files+=("$PWD"/src/base/os/{macos,without_read_ring}.cpp)

target=(-target aarch64-macos.14.0 -g0 -O0 -fno-sanitize=undefined)
flags=("${target[@]}" -std=c++20 -I"$PWD/src" -I"$PWD/include" -I"$build/src/formats" -isystem "$build/include"
  -DSLUICE_VERSION='"0"' -DFMT_HEADER_ONLY)
export ZIG_GLOBAL_CACHE_DIR=$build/cache ZIG_LOCAL_CACHE_DIR=$build/cache
"$zig" c++ "${flags[@]}" -x c++-header -fpch-instantiate-templates "$PWD/.ci/precompiled.h" -c -o "$build/precompiled.pch"

rm -rf "$build/objects" && mkdir "$build/objects"
for index in "${!files[@]}"; do printf '%s\n' "${files[index]}" -o "$build/objects/$index.o"; done |
  xargs -d '\n' -P "${JOBS:-$(nproc)}" -n 3 "$zig" c++ "${flags[@]}" -include-pch "$build/precompiled.pch" -c
"$zig" c++ "${target[@]}" "$build"/objects/*.o "$build/libraries.tbd" -o "$build/sluice"
echo "The program links for aarch64-macos"
