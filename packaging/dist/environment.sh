#!/usr/bin/env bash
# Installs conda-forge's compilers, headers and libraries for DIST_ARCH into DIST_WORK.
set -euo pipefail
cd "$DIST_WORK"

if ! command -v micromamba >/dev/null; then
  echo "The compilers for glibc 2.28 come from conda-forge: install micromamba." >&2
  exit 1
fi

# CUDA 13 would need driver 580, which Debian 13 and many laptops lack. 12.9 knows the same cards and runs on 525.
case $DIST_ARCH in
  x86_64) platform=linux-64 cuda=(cuda-nvcc-impl=12.9 cuda-cudart-static=12.9) ;;
  aarch64) platform=linux-aarch64 cuda=() ;;
esac

# The licences are read from the unpacked packages, so they stay with the build.
export CONDA_PKGS_DIRS=$DIST_WORK/packages
create() {
  micromamba create -q -y --override-channels -c conda-forge -p "$PWD/$1" "${@:2}"
}
create tools "gxx_impl_$platform=14" "sysroot_$platform=2.28" patchelf "${cuda[@]}"
create headers --no-deps libboost-devel libboost-headers nlohmann_json cli11 toml11 libvulkan-headers
# The prefix is compiled into the libraries, and OpenSSL loads its configuration from there. So it must be a folder
# that only root can write, on every machine.
create root/usr --platform $platform --relocate-prefix /usr --always-copy openssl=3 ca-certificates zlib zstd liblzma-devel pcre2 \
  libutf8proc libedit libjpeg-turbo libpng libwebp-base giflib
# ncurses searches the list PREFIX/share/terminfo, and Debian 12 keeps the common terminals in /lib/terminfo.
create ncurses --platform $platform --relocate-prefix /etc/terminfo:/lib/terminfo:/usr --no-deps \
  "ncurses=$(basename root/usr/conda-meta/ncurses-*.json | cut -d- -f2)"
# This build expects xterm in a folder named 78, as on macOS, but Linux has it in x. The new text is as long as the old.
LC_ALL=C sed -i 's|%s/\./%02x/%s|%s/././%c/%s|' "$(realpath ncurses/lib/libtinfo.so.6)"
cp -a ncurses/lib/libtinfo*.so* root/usr/lib
