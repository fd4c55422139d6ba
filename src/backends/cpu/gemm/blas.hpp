#pragma once

#include <string>

#include "backends/cpu/gemm/gemm.hpp"
#include "ndtape/core/function_ref.hpp"

namespace ndtape::detail::cpu {

/// What the OpenBLAS in this process is like.
struct BlasLibrary {
  std::string version;
  std::string core;
  /// Whether several threads can be inside it at once. If not, `blas_gemm` makes them take turns.
  bool concurrent;
  /// Whether the user has set NDTAPE_KEEP_BLAS_THREADS=1, so that it runs on threads of its own.
  bool keeps_threads;
  /// An ILP64 build, which the dynamic linker can put in place of the one that CMake checked.
  bool wide_integers;
};

const BlasLibrary& blas_library();

/// Whether its real products are the better choice: it is concurrent, and its kernels are as wide as our SIMD target.
bool blas_is_preferred();

/// Runs `work`, which calls OpenBLAS, under the same arrangements for threads as `blas_gemm`.
void with_blas(FunctionRef<void()> work);

/// Whether BLAS can read `x` where it is, as stored or as a transpose.
template <class T> bool blas_can_read(const Matrix<T>& x, std::int64_t rows, std::int64_t columns);

/// Runs the product in OpenBLAS. Returns false, with c untouched, if BLAS cannot express its sizes or strides.
/// Unless it keeps its threads, the first call sets OpenBLAS to one thread for the whole process.
template <class T> bool blas_gemm(const Product<T>& product);

}  // namespace ndtape::detail::cpu
