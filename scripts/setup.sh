# shellcheck shell=bash disable=SC2034
# What the other scripts share: the Debian 12 packages that each job needs, and the way to get them.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cores=$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)

library_packages=(g++ cmake ninja-build libfmt-dev libhwy-dev libtbb-dev libeigen3-dev libopenblas-dev nlohmann-json3-dev
  libzip-dev libprotozero-dev libcli11-dev)
example_packages=("${library_packages[@]}" zlib1g-dev)
dataset_packages=(dataset-fashion-mnist)
test_packages=("${example_packages[@]}" libgtest-dev libgmock-dev python3 python3-numpy xz-utils libonnx-testdata)
lint_packages=("${test_packages[@]}" libbenchmark-dev libxtensor-dev clang-format-16 clang-tidy-16 python3-venv
  shellcheck)
# mypy needs NumPy for its types.
lint_python_packages=(ruff==0.17.8 mypy==2.5.0 numpy==2.4.6)

is_debian_12() {
  grep -qx 'ID=debian' /etc/os-release 2>/dev/null && grep -qx 'VERSION_ID="12"' /etc/os-release
}

# Installs those of the given packages that are missing. On another system it only names them.
require_packages() {
  local package missing=() as_root=()
  if ! is_debian_12; then
    echo "This is not Debian 12, so nothing is installed. Carrying on, with your system's equivalents of: $*"
    return
  fi
  for package in "$@"; do
    [ "$(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | sort -u)" = installed ] ||
      missing+=("$package")
  done
  [ "${#missing[@]}" -gt 0 ] || return 0

  echo "Installing with apt-get: ${missing[*]}"
  [ "$(id -u)" -eq 0 ] || as_root=(sudo)
  # One broken source fails the update, yet the packages may come from another.
  "${as_root[@]}" apt-get update -qq || true
  if ! "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    "${missing[@]}" >/dev/null; then
    echo "That failed. As root, run: apt-get update && apt-get install ${missing[*]}" >&2
    return 1
  fi
}

# Configures the release preset in build/$1, with any further options.
configure() {
  local folder=$1
  shift
  cmake -S "$root" -B "$root/build/$folder" --preset release --log-level=WARNING \
    -DCMAKE_CXX_COMPILER_LAUNCHER="$(command -v ccache || true)" "$@" >/dev/null
}
