#!/usr/bin/env bash
# Builds the libraries of which conda-forge has no build that a release can carry: its own bring video encoders, some
# under the GPL, or Kerberos and ICU, or a shared C++ library. The sources are Debian 13's, with its security patches.
set -euo pipefail
scripts=$(realpath "$(dirname "$0")")
prefix=$DIST_WORK/root/usr
tools=$DIST_WORK/tools/bin/$DIST_ARCH-conda-linux-gnu
mkdir -p "$DIST_WORK"/sources/apt/lists/partial
cd "$DIST_WORK/sources"

echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian trixie main" >apt/sources.list
apt=(apt-get -qq -oDir::State="$PWD/apt" -oDir::State::status=/dev/null -oDir::Cache="$PWD/apt" -oDebug::NoLocking=1
  -oDir::Etc::SourceList="$PWD/apt/sources.list" -oDir::Etc::SourceParts=/dev/null -oAPT::Sandbox::User="$(id -un)")
"${apt[@]}" update

# build PACKAGE COMMAND...: runs the command in PACKAGE/tree, beside the files that Debian publishes.
build() {
  [ ! -e "$1/built" ] || return 0
  echo "Building $1"
  mkdir -p "$1"
  (
    cd "$1"
    [ -d tree ] || { "${apt[@]}" source --download-only "$1" && dpkg-source --extract ./*.dsc tree; } && cd tree && "${@:2}"
  ) >"$1/log" 2>&1 || { tail -n 40 "$1/log" >&2 && exit 1; }
  touch "$1/built"
}

with_cmake() {
  cmake -S . -B ../build -G Ninja --toolchain "$scripts/toolchain.cmake" -DCMAKE_INSTALL_PREFIX="$prefix" -DCMAKE_INSTALL_LIBDIR=lib \
    -DCMAKE_BUILD_TYPE=Release -DCMAKE_{C,CXX}_FLAGS_RELEASE='-O2 -DNDEBUG' -DBUILD_SHARED_LIBS=ON -DBUILD_TESTING=OFF \
    -DCMAKE_POSITION_INDEPENDENT_CODE=ON "$@" &&
    cmake --build ../build --target install
}

with_meson() {
  printf "[binaries]\nc = '%s'\n[host_machine]\nsystem = 'linux'\ncpu_family = '%s'\ncpu = '%s'\nendian = 'little'\n" \
    "$tools-gcc" "$DIST_ARCH" "$DIST_ARCH" >../machine.ini
  meson setup ../build --cross-file ../machine.ini --prefix "$prefix" --libdir lib --optimization 2 "$@" &&
    meson install -C ../build
}

with_configure() {
  ./configure --prefix="$prefix" --cc="$tools-gcc" --cxx="$tools-g++" && make -C src install includedir="$prefix/include" &&
    make liburing.pc && cp liburing.pc "$prefix/lib/pkgconfig"
}

build fmtlib with_cmake -DBUILD_SHARED_LIBS=OFF -DFMT_{DOC,TEST}=OFF
build liburing with_configure
build xxhash make install_libxxhash install_libxxhash.{includes,pc} CC="$tools-gcc" PREFIX="$prefix" \
  LIBXXH_DISPATCH="$([ "$DIST_ARCH" = x86_64 ] && echo 1 || echo 0)"
# With no certificates compiled in, Sluice looks for the system's.
build curl with_cmake -DCMAKE_UNITY_BUILD=ON -DHTTP_ONLY=ON -DCURL_USE_OPENSSL=ON -DCURL_CA_{BUNDLE,PATH}=none \
  -DBUILD_{CURL_EXE,EXAMPLES,LIBCURL_DOCS,MISC_DOCS}=OFF -DCURL_USE_{LIBPSL,LIBSSH2}=OFF -DUSE_{LIBIDN2,NGHTTP2}=OFF \
  -DCURL_{BROTLI,ZLIB,ZSTD}=OFF
build tiff with_cmake -Dtiff-{contrib,docs,tests,tools}=OFF -D{cxx,jbig,lerc,libdeflate}=OFF
build dav1d with_meson -Denable_{tests,tools}=false
build libavif with_cmake -DAVIF_CODEC_DAV1D=SYSTEM -DAVIF_LIBYUV=OFF
export LDFLAGS=-Wl,--version-script=$scripts/c_only.map
build libde265 with_cmake -DENABLE_{DECODER,SDL}=OFF
build libheif with_cmake -DCMAKE_PROJECT_INCLUDE="$scripts/libheif.cmake" -DENABLE_PLUGIN_LOADING=OFF -DBUILD_DOCUMENTATION=OFF \
  -DWITH_{X265,X264,OpenH264_DECODER,AOM_DECODER,AOM_ENCODER,LIBSHARPYUV,EXAMPLES,GDK_PIXBUF}=OFF
