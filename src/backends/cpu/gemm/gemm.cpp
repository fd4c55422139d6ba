// Chooses who computes a product, and splits it over threads.

#include "backends/cpu/gemm/gemm.hpp"

#include <algorithm>
#include <complex>
#include <limits>
#include <type_traits>
#include <vector>

#include "backends/cpu/gemm/blas.hpp"
#include "backends/cpu/gemm/epilogue.hpp"
#include "backends/cpu/gemm/simd_gemm.hpp"
#include "backends/cpu/targets.hpp"
#include "runtime/parallel.hpp"

namespace ndtape::detail::cpu {
namespace {

using std::int64_t;

template <class T> constexpr bool is_real = std::is_floating_point_v<T>;

/// A product with no size above this power of two is worth neither threads nor BLAS.
template <class T> constexpr int64_t small_size = is_real<T> ? 64 : 8;

/// The least work for a thread, in float multiply-adds: a few times what waking it costs.
constexpr int64_t task_work = 1 << 19;

/// As a double, since broadcast operands can take it past any integer.
template <class T> double multiply_adds(const Product<T>& p) {
  return static_cast<double>(p.m) * static_cast<double>(p.n) * static_cast<double>(p.k);
}

template <class T> void plain_gemm(const Product<std::complex<T>>& p) {
  for (int64_t i = 0; i < p.m; ++i) {
    std::complex<T>* row = p.c + i * p.c_row_stride;
    if (!p.accumulate) std::fill_n(row, p.n, T{0});
    for (int64_t l = 0; l < p.k; ++l) {
      const std::complex<T> x = *starting_at(p.a, i, l).data;
      for (int64_t j = 0; j < p.n; ++j) {
        // Written out as in BLAS: operator* would turn some NaNs back into infinities.
        const std::complex<T> y = *starting_at(p.b, l, j).data;
        row[j] += std::complex<T>(x.real() * y.real() - x.imag() * y.imag(), x.real() * y.imag() + x.imag() * y.real());
      }
    }
  }
}

template <class T> void own_gemm(const Product<T>& p) {
  if constexpr (is_real<T>) {
    simd_gemm(p);
  } else {
    plain_gemm(p);
  }
}

/// `x` if BLAS can read it, and otherwise a copy in `buffer`.
template <class T> Matrix<T> readable(const Matrix<T>& x, int64_t rows, int64_t columns, std::vector<T>& buffer) {
  if (blas_can_read(x, rows, columns)) return x;
  buffer.resize(rows * columns);
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) buffer[i * columns + j] = *starting_at(x, i, j).data;
  }
  return {buffer.data(), columns, 1};
}

/// The plain loop is so much slower than BLAS that copying awkward operands pays. Blocks bound the copies' size.
template <class T> void blas_gemm_with_copies(const Product<T>& p) {
  constexpr int64_t step = 256;
  std::vector<T> a;
  std::vector<T> b;
  for (int64_t l = 0; l < p.k; l += step) {
    for (int64_t j = 0; j < p.n; j += step) {
      Product<T> panel = p.terms(l, std::min(step, p.k - l)).block(0, p.m, j, std::min(step, p.n - j));
      panel.b = readable(panel.b, panel.k, panel.n, b);
      for (int64_t i = 0; i < p.m; i += step) {
        Product<T> block = panel.block(i, std::min(step, p.m - i), 0, panel.n);
        block.a = readable(block.a, block.m, block.k, a);
        if (!blas_gemm(block)) plain_gemm(block);
      }
    }
  }
}

template <class T> bool wants_blas(const Product<T>& p) {
  if constexpr (is_real<T>) {
    // BLAS packs both operands. A skinny product does not repay that, and the faster the arithmetic, the larger a
    // product must be to do so.
    if (std::min({p.m, p.n, p.k}) < 48 || multiply_adds(p) < 1 << 21) return false;
    return (simd_vector_bytes() < 64 || multiply_adds(p) >= 1 << 28) && blas_is_preferred();
  } else {
    return multiply_adds(p) >= 512;
  }
}

/// Only products of floats may have an epilogue.
template <class T> void finish([[maybe_unused]] const Product<T>& p, [[maybe_unused]] const Epilogue* epilogue) {
  if constexpr (std::is_same_v<T, float>) {
    if (epilogue != nullptr) run_epilogue(*epilogue, p.c, p.c_row_stride, p.m, p.n);
  }
}

template <class T> void run_block(const Product<T>& p, bool use_blas, const Epilogue* epilogue) {
  if (use_blas && blas_gemm(p)) return finish(p, epilogue);
  if constexpr (!is_real<T>) {
    if (use_blas) return blas_gemm_with_copies(p);
  } else if constexpr (std::is_same_v<T, float>) {
    if (epilogue != nullptr) return simd_gemm(p, *epilogue);
  }
  own_gemm(p);
}

template <class T> int tasks_for(const Product<T>& p) {
  // Reading an element costs as much as several multiply-adds, which decides for matrix-vector shapes.
  const double elements = multiply_adds(p) * (1 / static_cast<double>(p.m) + 1 / static_cast<double>(p.n));
  const double work = (multiply_adds(p) + 4 * elements) * (is_real<T> ? 1 : 2) * sizeof(T) / sizeof(float);
  return task_count(static_cast<int64_t>(std::min(work, 1e18)), task_work);
}

/// Cuts c into a grid of at most `tasks` blocks, which depends on nothing but the sizes and that number.
template <class T> void run_split(const Product<T>& p, int tasks, bool use_blas, const Epilogue* epilogue) {
  // Cuts fall between whole register tiles, and so between the cache lines of aligned rows.
  constexpr int64_t row_unit = 6;
  constexpr int64_t column_unit = 256 / sizeof(T);
  const int64_t row_units = (p.m - 1) / row_unit + 1;
  const int64_t column_units = (p.n - 1) / column_unit + 1;

  int down = 1;
  int across = 1;
  double least = std::numeric_limits<double>::infinity();
  for (int row_parts = 1; row_parts <= std::min<int64_t>(tasks, row_units); ++row_parts) {
    const auto column_parts = static_cast<int>(std::min<int64_t>(tasks / row_parts, column_units));
    const auto rows = static_cast<double>(std::min(p.m, part_begin(row_units, row_parts, 1) * row_unit));
    const auto columns = static_cast<double>(std::min(p.n, part_begin(column_units, column_parts, 1) * column_unit));
    // The largest block's arithmetic, and the fetching of its operands.
    const double cost = rows * columns + 8 * (rows + columns);
    if (cost <= least) {
      least = cost;
      down = row_parts;
      across = column_parts;
    }
  }
  run_tasks(down * across, [&](int task) {
    const int64_t row = part_begin(row_units, down, task / across) * row_unit;
    const int64_t row_end = std::min(p.m, part_begin(row_units, down, task / across + 1) * row_unit);
    const int64_t column = part_begin(column_units, across, task % across) * column_unit;
    const int64_t column_end = std::min(p.n, part_begin(column_units, across, task % across + 1) * column_unit);
    const Epilogue part = epilogue != nullptr ? epilogue->starting_at(row, column) : Epilogue();
    run_block(p.block(row, row_end - row, column, column_end - column), use_blas,
              epilogue != nullptr ? &part : nullptr);
  });
}

template <class T> [[gnu::noinline]] void run_any_size(const Product<T>& p, bool threaded, const Epilogue* epilogue) {
  if (p.m == 0 || p.n == 0) return;
  if (p.k == 0) {
    for (int64_t i = 0; i < p.m && !p.accumulate; ++i) std::fill_n(p.c + i * p.c_row_stride, p.n, T{0});
    return;
  }
  const bool use_blas = wants_blas(p);
  if (use_blas && (blas_library().keeps_threads || !blas_library().concurrent)) {
    // Such a BLAS gets the product whole. Real ones that it cannot take, or that must stay on this thread, are ours.
    if constexpr (is_real<T>) {
      if (threaded && blas_gemm(p)) return finish(p, epilogue);
      return threaded ? run_split(p, tasks_for(p), false, epilogue) : run_block(p, false, epilogue);
    } else {
      return run_block(p, true, epilogue);
    }
  }
  const int tasks = threaded ? tasks_for(p) : 1;
  return tasks == 1 ? run_block(p, use_blas, epilogue) : run_split(p, tasks, use_blas, epilogue);
}

template <class T> bool is_small(const Product<T>& p) {
  // A size of zero wraps around and fails the test.
  return static_cast<std::uint64_t>((p.m - 1) | (p.n - 1) | (p.k - 1)) < small_size<T>;
}

}  // namespace

template <class T> void run_product(const Product<T>& p, bool threaded) {
  return is_small(p) ? own_gemm(p) : run_any_size(p, threaded, nullptr);
}

void run_product(const Product<float>& p, bool threaded, const Epilogue& epilogue) {
  return is_small(p) ? simd_gemm(p, epilogue) : run_any_size(p, threaded, &epilogue);
}

template void run_product(const Product<float>&, bool);
template void run_product(const Product<double>&, bool);
template void run_product(const Product<std::complex<float>>&, bool);
template void run_product(const Product<std::complex<double>>&, bool);

}  // namespace ndtape::detail::cpu
