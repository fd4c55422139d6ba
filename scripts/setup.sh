# shellcheck shell=bash disable=SC2034
# What the other scripts share: the Debian 12 packages that each job needs, and the way to get them.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cores=$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)

library_packages=(g++ cmake ninja-build libfmt-dev libhwy-dev libtbb-dev libeigen3-dev libopenblas-dev
  liblapacke-dev nlohmann-json3-dev libzip-dev libprotozero-dev libcli11-dev libxbyak-dev)
example_packages=("${library_packages[@]}" zlib1g-dev)
dataset_packages=(dataset-fashion-mnist)
test_packages=("${example_packages[@]}" libgtest-dev libgmock-dev python3 python3-numpy xz-utils libonnx-testdata
  libdlpack-dev pybind11-dev python3-dev python3-scipy libopenmpi-dev)
clang_packages=("${test_packages[@]}" clang-16 libclang-rt-16-dev llvm-16)
# From version 21 on, clang-tidy passes over system headers, which halves its time.
lint_packages=("${test_packages[@]}" libbenchmark-dev libxtensor-dev clang-format-16 clang-22 clang-tidy-22 python3-venv
  shellcheck)
release_packages=("${clang_packages[@]}" git pkgconf dpkg-dev file g++-aarch64-linux-gnu qemu-user)
# From conda-forge, at their newest versions. It has no protozero, so the system's headers stand in.
newest_packages=(gxx cmake ninja fmt libhwy tbb-devel eigen openblas nlohmann_json libzip cli11 zlib gtest gmock dlpack
  pybind11 python numpy scipy)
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

# Configures the preset $1 in build/$2, with any further options.
configure() {
  local preset=$1 folder=$2
  shift 2
  cmake -S "$root" -B "$root/build/$folder" --preset "$preset" --log-level=WARNING \
    -DCMAKE_CXX_COMPILER_LAUNCHER="$(command -v ccache || true)" "$@" >/dev/null
}

# Installs conda-forge's newest compiler and dependencies in build/newest-prefix, puts them first in this shell's paths,
# and configures build/newest with them.
configure_newest() {
  local prefix=$root/build/newest-prefix
  command -v micromamba >/dev/null || { echo "micromamba is not on the PATH" >&2 && return 1; }
  rm -rf "$prefix" "$root/build/newest"
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "${newest_packages[@]}"
  [ -e "$prefix/include/protozero" ] || ln -s /usr/include/protozero "$prefix/include"
  export PATH=$prefix/bin:$PATH CMAKE_PREFIX_PATH=$prefix
  # The system's MPI is linked to the system's C library, which this compiler does not use.
  configure release newest -DCMAKE_CXX_COMPILER="$prefix/bin/g++" -DCMAKE_REQUIRE_FIND_PACKAGE_MPI=OFF \
    -DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON
}

# Points the tests at other projects' files, where those are there.
use_test_data() {
  local set data=${NDTAPE_DATA:-$root/../shared/data} unpacked=$root/build/data suite=/usr/share/libonnx-testdata/data
  [ ! -d "$suite" ] || export NDTAPE_ONNX_SUITE=${NDTAPE_ONNX_SUITE:-$suite}
  if [ -d "$data" ]; then
    export NDTAPE_ARRAY_FILES=$unpacked/array_files NDTAPE_MODEL_CASES=$unpacked
    rm -rf "$unpacked"
    for set in array_files onnx_edges onnx_models onnx_tools stored_version_1 tensorflow_graphs; do
      mkdir -p "$unpacked/$set"
      tar -xf "$data/$set.tar.xz" -C "$unpacked/$set"
    done
    cp -r --no-preserve=mode "$data/pytorch_models" "$unpacked"
  elif [ -n "${NDTAPE_DATA:-}" ]; then
    echo "NDTAPE_DATA names \"$NDTAPE_DATA\", which is not a folder" >&2
    return 1
  else
    echo "There is no $data, so the tests on its files are skipped"
  fi
}

# Builds build/$1 and runs its tests, with any further options for CTest.
test_folder() {
  local build=$root/build/$1
  shift
  use_test_data
  cmake --build "$build" --parallel "$cores"
  ctest --test-dir "$build" --output-on-failure --no-tests=error --parallel "$cores" "$@"
}

# The same for the preset $1.
build_and_test() {
  configure "$1" "$1"
  test_folder "$@"
}
