#!/usr/bin/env bash
# Creates a Python environment, or brings it up to date: setup_venv.sh FOLDER REQUIREMENTS
set -euo pipefail

folder=$1 requirements=$2

if ! "$folder/bin/python" -m pip --version >/dev/null 2>&1; then
  if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "The tests need Python 3.11 or later, and python3 is $(python3 --version)." >&2
    exit 1
  fi
  python3 -m venv "$folder"
  echo '*' >"$folder/.gitignore"
fi
# Every version is pinned, so pip goes to the network only when one is not installed.
"$folder/bin/python" -m pip install --quiet --disable-pip-version-check --requirement "$requirements"
