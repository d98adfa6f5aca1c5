#!/usr/bin/env bash
# Installs the packages that are missing from some groups: setup_packages.sh [--check] build test lint...
# With --check it installs nothing, and fails with the command that would.
set -euo pipefail

only_check=false
if [ "${1-}" = --check ]; then only_check=true && shift; fi

managers=(apt-get dnf pacman brew)
manager=none column=0
for index in 3 2 1 0; do
  if command -v "${managers[index]}" >/dev/null; then manager=${managers[index]} column=$index; fi
done

missing=()

# need "DEBIAN FEDORA ARCH HOMEBREW" PROBE...: a dash stands where that system has it built in, or does without.
# Probing, unlike asking the package manager, also accepts what was installed in another way.
need() {
  local names
  read -ra names <<<"$1"
  if [ "${names[column]-}" = - ] || "${@:2}" >/dev/null 2>&1; then return; fi
  if [ -z "${names[column]-}" ]; then
    echo "This target needs what Debian calls ${names[0]}. Install it, and add SETUP=0 to the make command." >&2
    exit 1
  fi
  missing+=("${names[column]}")
}

has_header() {
  "${CXX:-c++}" -E -I/opt/homebrew/include -include "$1" -x c++ /dev/null
}

# Debian 12 has a newer Boost than its default one. Ubuntu's browsers are snaps, which the tests cannot drive,
# and its later releases leave HEIC's decoder out of libheif.
boost='' hevc=- chromium=chromium firefox=firefox-esr python=python3
case $(. /etc/os-release 2>/dev/null && echo "${UBUNTU_CODENAME:+ubuntu-}${UBUNTU_CODENAME:-${VERSION_CODENAME-}}") in
  bookworm) boost=1.81 ;;
  ubuntu-jammy) chromium=- firefox=- python=python3.11 ;;
  ubuntu-*) chromium=- firefox=- hevc=libheif-plugin-libde265 ;;
esac

for group in "$@"; do
  case $group in
    build)
      need "g++ gcc-c++ gcc -" command -v "${CXX:-g++}"
      need "cmake cmake cmake cmake" command -v cmake
      need "ninja-build ninja-build ninja ninja" command -v ninja
      need "pkg-config pkgconf-pkg-config pkgconf pkgconf" command -v pkg-config
      need "libfmt-dev fmt-devel fmt fmt" pkg-config --exists fmt
      need "nlohmann-json3-dev json-devel nlohmann-json nlohmann-json" has_header nlohmann/json_fwd.hpp
      need "libtoml11-dev toml11-devel toml11 toml11" has_header toml.hpp
      need "libcli11-dev cli11-devel cli11 cli11" has_header CLI/Version.hpp
      need "libboost$boost-dev boost-devel boost boost" has_header boost/version.hpp
      need "libpcre2-dev pcre2-devel pcre2 pcre2" pkg-config --exists libpcre2-8
      need "libutf8proc-dev utf8proc-devel libutf8proc utf8proc" pkg-config --exists libutf8proc
      need "liburing-dev liburing-devel liburing -" pkg-config --exists liburing
      need "libedit-dev libedit-devel libedit libedit" pkg-config --exists libedit
      need "libxxhash-dev xxhash-devel xxhash xxhash" pkg-config --exists libxxhash
      need "libcurl4-openssl-dev libcurl-devel curl -" pkg-config --exists libcurl
      need "libssl-dev openssl-devel openssl openssl" pkg-config --exists libcrypto
      need "zlib1g-dev zlib-devel zlib -" pkg-config --exists zlib
      need "libzstd-dev libzstd-devel zstd zstd" pkg-config --exists libzstd
      need "libjpeg-dev libjpeg-turbo-devel libjpeg-turbo jpeg-turbo" pkg-config --exists libjpeg
      need "libpng-dev libpng-devel libpng libpng" pkg-config --exists libpng
      need "libwebp-dev libwebp-devel libwebp webp" pkg-config --exists libwebpdemux
      need "libgif-dev giflib-devel giflib giflib" has_header gif_lib.h
      need "libtiff-dev libtiff-devel libtiff libtiff" pkg-config --exists libtiff-4
      need "libavif-dev libavif-devel libavif libavif" pkg-config --exists libavif
      need "libheif-dev libheif-devel libheif libheif" pkg-config --exists libheif
      need "libvulkan-dev vulkan-headers vulkan-headers vulkan-headers" has_header vulkan/vulkan_core.h
      need "$hevc - - -" compgen -G '/usr/lib/*/libheif/plugins/libheif-libde265.so'
      need "python3-pip python3-pip python-pip python" command -v pip3 # It downloads PDFium.
      need "libjs-marked - - -" test -f /usr/share/javascript/marked/marked.min.js
      need "libjs-katex - - -" test -f /usr/share/javascript/katex/katex.min.js
      need "libjs-highlight.js - - -" test -f /usr/share/javascript/highlight.js/highlight.min.js
      need "ca-certificates - - -" test -s /etc/ssl/certs/ca-certificates.crt
      ;;
    test)
      need "libgtest-dev gtest-devel gtest googletest" pkg-config --exists gtest
      need "libgmock-dev gmock-devel - -" pkg-config --exists gmock
      ;;
    gpu-emulator)
      need "libboost-context$boost-dev - - -" compgen -G '/usr/lib/*/libboost_context.a'
      ;;
    browser)
      need "$chromium chromium chromium -" eval 'command -v chromium || command -v chromium-browser'
      need "$firefox firefox firefox -" eval 'command -v firefox-esr || command -v firefox'
      ;;
    python)
      need "$python-venv python3 python python" eval "python3 -c 'import ensurepip, tomllib' || $python -c 'import ensurepip'"
      need "ca-certificates - - -" test -s /etc/ssl/certs/ca-certificates.crt
      ;;
    arm64)
      need g++-aarch64-linux-gnu command -v aarch64-linux-gnu-g++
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
    dist)
      need cmake command -v cmake
      need ninja-build command -v ninja
      need pkg-config command -v pkg-config
      need python3-pip command -v pip3
      need meson command -v meson
      need nasm command -v nasm
      need dpkg-dev command -v dpkg-source
      need xz-utils command -v xz
      need debian-archive-keyring test -f /usr/share/keyrings/debian-archive-keyring.gpg
      need libjs-marked test -f /usr/share/javascript/marked/marked.min.js
      need libjs-katex test -f /usr/share/javascript/katex/katex.min.js
      need libjs-highlight.js test -f /usr/share/javascript/highlight.js/highlight.min.js
      ;;
    qemu)
      need qemu-user command -v qemu-aarch64
      ;;
    dist-test)
      need debootstrap test -x /usr/sbin/debootstrap
      need openssl command -v openssl
      need git command -v git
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

case $manager in
  apt-get) install=(apt-get install -qq -y --no-install-recommends) ;;
  dnf) install=(dnf install -q -y) ;;
  pacman) install=(pacman -S --needed --noconfirm) ;;
  brew) install=(brew install) ;;
  none)
    echo "This system has none of ${managers[*]}, and seems to lack what Debian calls: ${missing[*]}" >&2
    $only_check || echo "Install their equivalents. To skip this check, add SETUP=0 to the make command." >&2
    exit 1
    ;;
esac

if $only_check; then
  sudo='' update=''
  if ((EUID != 0)) && [ "$manager" != brew ]; then sudo='sudo '; fi
  [ "$manager" != apt-get ] || update="${sudo}apt-get update && "
  printf '\nBuilding Sluice needs packages that this system lacks. This command installs them:\n\n  %s\n\n' \
    "$update$sudo${install[*]} ${missing[*]}" >&2
  exit 1
fi

run=(env DEBIAN_FRONTEND=noninteractive)
if ((EUID != 0)) && [ "$manager" != brew ]; then
  if ! command -v sudo >/dev/null; then
    echo "Packages are missing, and there is no sudo. Run as root: ${install[*]} ${missing[*]}" >&2
    exit 1
  fi
  run=(sudo "${run[@]}")
fi

echo "Installing ${missing[*]}" >&2
# One unreachable source fails the update although the packages may be found; the install has the last word.
[ "$manager" != apt-get ] || "${run[@]}" apt-get update -qq || true
"${run[@]}" "${install[@]}" "${missing[@]}"
