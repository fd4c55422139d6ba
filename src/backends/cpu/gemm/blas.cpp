#include "backends/cpu/gemm/blas.hpp"

#include <algorithm>
#include <complex>
#include <cstdlib>
#include <limits>
#include <mutex>
#include <optional>
#include <string_view>
#include <type_traits>

#include <cblas.h>
#include <fmt/format.h>
#include <strings.h>

#include "backends/cpu/targets.hpp"
#include "ndtape/core/error.hpp"
#include "runtime/openmp.hpp"

namespace ndtape::detail::cpu {
namespace {

constexpr std::int64_t largest_size = std::numeric_limits<blasint>::max();

/// The vector size of OpenBLAS's kernels. On an x86 processor newer than itself, it picks ones from the days of SSE.
int core_vector_bytes([[maybe_unused]] const std::string& core) {
#if defined(__x86_64__) || defined(__i386__)
  const auto is = [&](const char* name) { return strcasecmp(core.c_str(), name) == 0; };
  if (is("SkylakeX") || is("Cooperlake") || is("SapphireRapids")) return 64;
  return is("Haswell") || is("Zen") ? 32 : 16;
#else
  return std::numeric_limits<int>::max();
#endif
}

struct Layout {
  CBLAS_TRANSPOSE transpose;
  blasint leading_size;
};

template <class T> std::optional<Layout> layout_of(const Matrix<T>& x, std::int64_t rows, std::int64_t columns) {
  if (rows > largest_size || columns > largest_size) return std::nullopt;
  // The stride of an axis of size 1 means nothing.
  const std::int64_t row_stride = rows == 1 ? columns : x.row_stride;
  if ((x.column_stride == 1 || columns == 1) && row_stride >= columns && row_stride <= largest_size) {
    return Layout{CblasNoTrans, static_cast<blasint>(row_stride)};
  }
  if ((x.row_stride == 1 || rows == 1) && x.column_stride >= rows && x.column_stride <= largest_size) {
    return Layout{CblasTrans, static_cast<blasint>(x.column_stride)};
  }
  return std::nullopt;
}

/// Readies OpenBLAS for one call, in the way that its kind of build needs.
class BlasCall {
 public:
  BlasCall() {
    if (blas_library().wide_integers)
      refuse("the OpenBLAS that was loaded takes 64-bit integers; link one that takes 32-bit integers (LP64)");
    if (!blas_library().concurrent) {
      static std::mutex turn;
      lock_ = std::unique_lock(turn);
    } else if (blas_library().keeps_threads) {
      return;
    } else if (openblas_get_parallel() == OPENBLAS_OPENMP && omp_set_num_threads != nullptr) {
      // This build follows the calling thread's OpenMP setting, which belongs to the user.
      omp_threads_ = omp_get_max_threads();
      omp_set_num_threads(1);
    } else {
      static std::once_flag once;
      std::call_once(once, openblas_set_num_threads, 1);
    }
  }
  ~BlasCall() {
    if (omp_threads_ > 0) omp_set_num_threads(omp_threads_);
  }

 private:
  std::unique_lock<std::mutex> lock_;
  int omp_threads_ = 0;
};

}  // namespace

const BlasLibrary& blas_library() {
  // Never destroyed, so that products still work in the destructors of other static objects.
  static const BlasLibrary* const library = [] {
    const std::string_view config = openblas_get_config();  // "OpenBLAS 0.3.21 DYNAMIC_ARCH ..."
    const char* keep = std::getenv("NDTAPE_KEEP_BLAS_THREADS");
    return new BlasLibrary{.version = std::string(config.substr(0, config.find(' ', config.find(' ') + 1))),
                           .core = openblas_get_corename(),
                           .concurrent = openblas_get_parallel() != OPENBLAS_SEQUENTIAL,
                           .keeps_threads = keep != nullptr && std::string_view(keep) == "1",
                           .wide_integers = config.find("USE64BITINT") != std::string_view::npos};
  }();
  return *library;
}

void with_blas(FunctionRef<void()> work) {
  const BlasCall ready;
  work();
}

bool blas_is_preferred() {
  static const int vector_bytes = core_vector_bytes(blas_library().core);
  return blas_library().concurrent && !blas_library().wide_integers && vector_bytes >= simd_vector_bytes();
}

std::string blas_description() {
  const BlasLibrary& library = blas_library();
  if (library.wide_integers) return fmt::format("{}, unusable, as it takes 64-bit integers", library.version);
  const std::string use =
      blas_is_preferred()
          ? "used for large products"
          : fmt::format("used for large complex products only, as {}",
                        library.concurrent ? fmt::format("ndtape's {} kernels are wider", simd_target_name())
                                           : "this serial build is unsafe under concurrent calls");
  return fmt::format("{}, core {}, {}{}", library.version, library.core,
                     library.keeps_threads ? "on its own threads, " : "", use);
}

template <class T> bool blas_can_read(const Matrix<T>& x, std::int64_t rows, std::int64_t columns) {
  return layout_of(x, rows, columns).has_value();
}

template <class T> bool blas_gemm(const Product<T>& p) {
  const auto a = layout_of(p.a, p.m, p.k);
  const auto b = layout_of(p.b, p.k, p.n);
  const auto c = layout_of(Matrix<T>{p.c, p.c_row_stride, 1}, p.m, p.n);
  if (!a || !b || !c || c->transpose != CblasNoTrans) return false;
  const auto call = [&](auto routine, auto alpha, auto beta) {
    const BlasCall ready;
    routine(CblasRowMajor, a->transpose, b->transpose, static_cast<blasint>(p.m), static_cast<blasint>(p.n),
            static_cast<blasint>(p.k), alpha, p.a.data, a->leading_size, p.b.data, b->leading_size, beta, p.c,
            c->leading_size);
  };
  const T alpha(1);
  const T beta = p.accumulate ? T(1) : T(0);
  if constexpr (std::is_same_v<T, float>) call(cblas_sgemm, alpha, beta);
  if constexpr (std::is_same_v<T, double>) call(cblas_dgemm, alpha, beta);
  if constexpr (std::is_same_v<T, std::complex<float>>) call(cblas_cgemm, &alpha, &beta);
  if constexpr (std::is_same_v<T, std::complex<double>>) call(cblas_zgemm, &alpha, &beta);
  return true;
}

template bool blas_can_read(const Matrix<std::complex<float>>&, std::int64_t, std::int64_t);
template bool blas_can_read(const Matrix<std::complex<double>>&, std::int64_t, std::int64_t);
template bool blas_gemm(const Product<float>&);
template bool blas_gemm(const Product<double>&);
template bool blas_gemm(const Product<std::complex<float>>&);
template bool blas_gemm(const Product<std::complex<double>>&);

}  // namespace ndtape::detail::cpu
