#!/usr/bin/env bash
# Installs the Debian packages that are missing from some groups: setup_packages.sh build test lint...
set -euo pipefail

missing=()

# need PACKAGE PROBE...: probing, unlike asking dpkg, also accepts what was installed in another way.
need() {
  "${@:2}" >/dev/null 2>&1 || missing+=("$1")
}

for group in "$@"; do
  case $group in
    build)
      need g++ command -v "${CXX:-g++}"
      need cmake command -v cmake
      need ninja-build command -v ninja
      need pkg-config command -v pkg-config
      need libfmt-dev pkg-config --exists fmt
      need nlohmann-json3-dev pkg-config --exists nlohmann_json
      need libcli11-dev pkg-config --exists CLI11
      need libpcre2-dev pkg-config --exists libpcre2-8
      need libutf8proc-dev pkg-config --exists libutf8proc
      need liburing-dev pkg-config --exists liburing
      need libedit-dev pkg-config --exists libedit
      need libxxhash-dev pkg-config --exists libxxhash
      need libcurl4-openssl-dev pkg-config --exists libcurl
      need libssl-dev pkg-config --exists libcrypto
      need libjpeg-dev pkg-config --exists libjpeg
      need libpng-dev pkg-config --exists libpng
      need libwebp-dev pkg-config --exists libwebpdemux
      need libboost1.81-dev grep -Eq 'define BOOST_VERSION 1(08[1-9]|09|[1-9])' /usr/include/boost/version.hpp
      need libjs-marked test -f /usr/share/javascript/marked/marked.min.js
      need ca-certificates test -d /etc/ssl/certs
      ;;
    test)
      need libgtest-dev pkg-config --exists gtest
      need libgmock-dev pkg-config --exists gmock
      ;;
    gpu-emulator)
      need libboost-context1.81-dev compgen -G '/usr/lib/*/libboost_context.a'
      ;;
    browser)
      need chromium command -v chromium
      ;;
    arm64)
      need g++-aarch64-linux-gnu command -v aarch64-linux-gnu-g++
      need qemu-user command -v qemu-aarch64
      ;;
    python)
      need python3-venv python3 -c 'import ensurepip, venv'
      need ca-certificates test -d /etc/ssl/certs
      ;;
    lint)
      need git command -v git
      need clang-format-14 command -v clang-format-14
      need clang-tidy-22 command -v clang-tidy-22
      need clang-22 command -v clang++-22
      need node-typescript command -v tsc
      ;;
    deb)
      need dpkg-dev command -v dpkg-shlibdeps
      need file command -v file
      ;;
    install-test)
      need git command -v git
      need ccache command -v ccache
      need groff-base command -v groff
      need zsh command -v zsh
      need fish command -v fish
      need nginx test -x /usr/sbin/nginx
      ;;
    fuzz)
      need clang-22 command -v clang++-22
      need libclang-rt-22-dev compgen -G '/usr/lib/llvm-22/lib/clang/22/lib/*/libclang_rt.fuzzer*'
      need llvm-22 command -v llvm-symbolizer-22
      ;;
    *)
      echo "There is no package group '$group'." >&2
      exit 2
      ;;
  esac
done
((${#missing[@]})) || exit 0

if ! command -v apt-get >/dev/null; then
  echo "These Debian 12 packages seem to be missing, and this system has no apt-get: ${missing[*]}" >&2
  echo "Install their equivalents. To skip this check, add SETUP=0 to the make command." >&2
  exit 1
fi

as_root=()
if ((EUID != 0)); then
  if ! command -v sudo >/dev/null; then
    echo "Packages are missing, and there is no sudo. Run as root: apt-get install ${missing[*]}" >&2
    exit 1
  fi
  as_root=(sudo)
fi

echo "Installing ${missing[*]}" >&2
# One unreachable source fails the update although the packages may be found; the install has the last word.
"${as_root[@]}" apt-get update -qq || true
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}"
