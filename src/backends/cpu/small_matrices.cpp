// Linear algebra on batches of small matrices, one in each lane, in double precision. A batch with a matrix that is
// singular, not finite or of extreme size goes to the reference kernels, which deal with those or say what is wrong.

#include <algorithm>
#include <atomic>
#include <limits>

#include "backends/cpu/conv/columns.hpp"
#include "backends/cpu/kernels.hpp"
#include "backends/cpu/simd.hpp"
#include "backends/dense.hpp"
#include "ndtape/ops/matrices.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/small_matrices.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

using D = hn::ScalableTag<double>;
using V = hn::Vec<D>;
using M = hn::Mask<D>;
constexpr D d;
constexpr int64_t lanes = lane_count<D>;
constexpr int largest_side = 8;

HWY_INLINE V number(double x) { return hn::Set(d, x); }

/// Matrices with the same entry of each adjacent.
class Batch {
 public:
  Batch(const Shape& batch, int64_t rows, int64_t columns)
      : size_(element_count(batch)),
        stride_(row_stride_for<double>(size_)),
        columns_(columns),
        memory_({rows, columns, stride_}),
        view_{{joined(batch, {rows, columns}), joined(contiguous_strides(batch), {columns * stride_, stride_})},
              memory_.begin(),
              size_ * rows * columns,
              DType::float64,
              false} {}

  /// Lanes past the last matrix repeat it.
  const Batch& read(const RawArray& x) const {
    copy_elements(view_, x);
    for (double* entry = memory_.begin(); entry != memory_.end(); entry += stride_)
      std::fill(entry + size_, entry + stride_, entry[size_ - 1]);
    return *this;
  }
  /// To a contiguous array of as many elements.
  void write(RawArray y) const {
    y.shape = view_.shape;
    y.strides = contiguous_strides(y.shape);
    copy_elements(y, view_);
  }

  HWY_INLINE V get(int64_t first, int row, int column) const { return hn::LoadU(d, at(first, row, column)); }
  HWY_INLINE void set(int64_t first, int row, int column, V v) const { hn::StoreU(v, d, at(first, row, column)); }

  /// Calls `f(first)` for each vector of matrices, and returns whether every call gave true.
  bool all_of(FunctionRef<bool(int64_t)> f) const {
    std::atomic<bool> sound = true;
    share_work((size_ - 1) / lanes + 1, 16 * columns_ * columns_ * columns_, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end && sound.load(std::memory_order_relaxed); ++i) {
        if (!f(i * lanes)) sound = false;
      }
    });
    return sound;
  }

 private:
  double* at(int64_t first, int row, int column) const {
    return memory_.begin() + ((row * columns_ + column) * stride_ + first);
  }

  int64_t size_, stride_, columns_;
  Buffer<double> memory_;
  RawArray view_;
};

Shape batch_of(const RawArray& x, int matrix_rank = 2) { return sub_shape(x.shape, 0, x.shape.rank() - matrix_rank); }

HWY_INLINE void exchange_where(M chosen, V& a, V& b) {
  const V first = a;
  a = hn::IfThenElse(chosen, b, a);
  b = hn::IfThenElse(chosen, first, b);
}

/// The power of two that brings a sum of sizes near 1. Clears `plain` where that sum is extreme or NaN.
HWY_INLINE V balancing(V size, M& plain) {
  plain = hn::And(plain, hn::And(size > number(0x1p-100), size < number(0x1p100)));
  return number(1) / (size & number(std::numeric_limits<double>::infinity()));
}

/// A square matrix with more columns beside it, under Gaussian elimination.
struct Augmented {
  // A defaulted constructor would lack the target's attributes, which NEON's vectors need.
  HWY_INLINE Augmented() {}  // NOLINT(modernize-use-equals-default)

  /// Reads the square part, and balances its rows by `scales`.
  HWY_INLINE bool read(const Batch& a, int64_t first) {
    M plain = hn::FirstN(d, lanes);
    for (int i = 0; i < n; ++i) {
      V size = hn::Zero(d);
      for (int j = 0; j < n; ++j) size += hn::Abs(x[i][j] = a.get(first, i, j));
      scales[i] = balancing(size, plain);
      for (int j = 0; j < n; ++j) x[i][j] *= scales[i];
    }
    return hn::AllTrue(d, plain);
  }

  /// Makes the square part upper triangular, with partial pivoting, and returns its determinant.
  HWY_INLINE V eliminate(int width) {
    V determinant = number(1);
    for (int k = 0; k < n; ++k) {
      for (int i = k + 1; i < n; ++i) {
        const M larger = hn::Abs(x[i][k]) > hn::Abs(x[k][k]);
        for (int j = k; j < width; ++j) exchange_where(larger, x[k][j], x[i][j]);
        determinant = hn::IfThenElse(larger, hn::Neg(determinant), determinant);
      }
      determinant *= x[k][k];
      for (int i = k + 1; i < n; ++i) {
        const V factor = hn::IfThenZeroElse(x[k][k] == hn::Zero(d), x[i][k] / x[k][k]);
        for (int j = k + 1; j < width; ++j) x[i][j] = hn::NegMulAdd(factor, x[k][j], x[i][j]);
      }
    }
    return determinant;
  }

  HWY_INLINE void substitute_back(int width) {
    for (int i = n - 1; i >= 0; --i) {
      for (int j = n; j < width; ++j) {
        V rest = x[i][j];
        for (int k = i + 1; k < n; ++k) rest = hn::NegMulAdd(x[i][k], x[k][j], rest);
        x[i][j] = rest / x[i][i];
      }
    }
  }

  int n;
  V x[largest_side][3 * largest_side], scales[largest_side];
};

bool solve(const KernelCall& call) {
  RawArray right = call.input(1);
  const bool vector = right.shape.rank() == 1;
  if (vector) {
    right.shape.push_back(1);
    right.strides.push_back(0);
  }
  if (right.shape[-1] > largest_side) return false;
  const auto n = static_cast<int>(right.shape[-2]), columns = static_cast<int>(right.shape[-1]);
  const Shape batch = batch_of(call.output(), vector ? 1 : 2);
  const Batch a(batch, n, n), b(batch, n, columns);
  b.read(right);
  const double worst_condition = 1 / (4 * n * epsilon(call.output().dtype));
  const bool sound = a.read(call.input(0)).all_of([&](int64_t first) HWY_ATTR {
    Augmented m;
    m.n = n;
    if (!m.read(a, first)) return false;
    // The inverse is found as well, for the condition number.
    for (int i = 0; i < n; ++i) {
      for (int j = 0; j < n; ++j) m.x[i][n + j] = number(i == j ? 1 : 0);
      for (int j = 0; j < columns; ++j) m.x[i][2 * n + j] = b.get(first, i, j) * m.scales[i];
    }
    m.eliminate(2 * n + columns);
    m.substitute_back(2 * n + columns);
    V inverse_size = hn::Zero(d);
    for (int i = 0; i < n; ++i) {
      for (int j = 0; j < n; ++j) inverse_size += hn::Abs(m.x[i][n + j]);
      for (int j = 0; j < columns; ++j) b.set(first, i, j, m.x[i][2 * n + j]);
    }
    return hn::AllTrue(d, inverse_size < number(worst_condition));
  });
  if (sound) b.write(call.output());
  return sound;
}

bool det(const KernelCall& call) {
  const auto n = static_cast<int>(call.input(0).shape[-1]);
  const Batch a(call.output().shape, n, n), values(call.output().shape, 1, 1);
  const bool sound = a.read(call.input(0)).all_of([&](int64_t first) HWY_ATTR {
    Augmented m;
    m.n = n;
    if (!m.read(a, first)) return false;
    const V balanced = m.eliminate(n);
    V scale = number(1), least_pivot = number(1);
    for (int i = 0; i < n; ++i) {
      scale *= m.scales[i];
      least_pivot = hn::Min(least_pivot, hn::Abs(m.x[i][i]));
    }
    const M singular = least_pivot == hn::Zero(d);
    values.set(first, 0, 0, hn::IfThenZeroElse(singular, balanced / scale));
    return hn::AllTrue(d, hn::Or(singular, hn::Abs(balanced) > number(0x1p-200)));
  });
  if (sound) values.write(call.output());
  return sound;
}

using Square = V[largest_side][largest_side];

/// Reads (a + its transpose) / 2, and returns the sum of its sizes.
HWY_INLINE V read_symmetric(const Batch& a, int64_t first, int n, Square& x) {
  V size = hn::Zero(d);
  for (int i = 0; i < n; ++i) {
    for (int j = 0; j <= i; ++j)
      size += hn::Abs(x[i][j] = x[j][i] = (a.get(first, i, j) + a.get(first, j, i)) * number(0.5));
  }
  return size;
}

bool cholesky(const KernelCall& call) {
  const auto n = static_cast<int>(call.input(0).shape[-1]);
  const Batch a(batch_of(call.input(0)), n, n);
  const bool sound = a.read(call.input(0)).all_of([&](int64_t first) HWY_ATTR {
    Square x;
    M plain = read_symmetric(a, first, n, x) < number(0x1p1000);
    for (int j = 0; j < n; ++j) {
      for (int i = 0; i < j; ++i) a.set(first, i, j, hn::Zero(d));
      for (int i = j; i < n; ++i) {
        for (int k = 0; k < j; ++k) x[i][j] = hn::NegMulAdd(x[i][k], x[j][k], x[i][j]);
        if (i == j) plain = hn::And(plain, x[j][j] > hn::Zero(d));
        a.set(first, i, j, x[i][j] = i == j ? hn::Sqrt(x[j][j]) : x[i][j] / x[j][j]);
      }
    }
    return hn::AllTrue(d, plain);
  });
  if (sound) a.write(call.output());
  return sound;
}

/// Jacobi's rotation that zeroes x[p][q], in the lanes where that is not negligible. Returns whether there were any.
HWY_INLINE bool rotate(Square& x, Square& vectors, int n, int p, int q) {
  const V coupling = x[p][q], gap = (x[q][q] - x[p][p]) * number(0.5);
  const M needed =
      hn::Abs(coupling) > hn::MulAdd(hn::Abs(x[p][p]) + hn::Abs(x[q][q]), number(0x1p-60), number(0x1p-400));
  if (hn::AllFalse(d, needed)) return false;
  const V tangent = hn::IfThenElseZero(
      needed, coupling / (gap + hn::CopySign(hn::Sqrt(hn::MulAdd(gap, gap, coupling * coupling)), gap)));
  const V c = number(1) / hn::Sqrt(hn::MulAdd(tangent, tangent, number(1))), s = tangent * c;
  const auto turn = [&](V& a, V& b) HWY_ATTR {
    const V first = a;
    a = hn::NegMulAdd(s, b, c * a);
    b = hn::MulAdd(s, first, c * b);
  };
  for (int i = 0; i < n; ++i) {
    turn(vectors[i][p], vectors[i][q]);
    if (i == p || i == q) continue;
    turn(x[i][p], x[i][q]);
    x[p][i] = x[i][p];
    x[q][i] = x[i][q];
  }
  x[p][p] = hn::NegMulAdd(tangent, coupling, x[p][p]);
  x[q][q] = hn::MulAdd(tangent, coupling, x[q][q]);
  x[p][q] = x[q][p] = hn::IfThenZeroElse(needed, coupling);
  return true;
}

/// The sign that `leading_share` asks of a column.
HWY_INLINE V leading_sign(const Square& vectors, int n, int column) {
  V largest = hn::Zero(d), leading = hn::Zero(d);
  for (int i = 0; i < n; ++i) largest = hn::Max(largest, hn::Abs(vectors[i][column]));
  for (int i = n - 1; i >= 0; --i)
    leading =
        hn::IfThenElse(hn::Abs(vectors[i][column]) >= largest * number(leading_share), vectors[i][column], leading);
  return leading & hn::SignBit(d);
}

bool eigh(const KernelCall& call) {
  // A lone matrix gains nothing from lanes, and keeps LAPACK's choice among the vectors of a repeated value.
  if (element_count(batch_of(call.input(0))) < 4) return false;
  const auto n = static_cast<int>(call.input(0).shape[-1]);
  const Batch a(batch_of(call.input(0)), n, n), values(batch_of(call.input(0)), n, 1);
  const bool sound = a.read(call.input(0)).all_of([&](int64_t first) HWY_ATTR {
    Square x, vectors;
    const V size = read_symmetric(a, first, n, x);
    bool rotated = true;
    if (!hn::AllTrue(d, hn::Or(size == hn::Zero(d), hn::And(size > number(0x1p-300), size < number(0x1p300)))))
      return false;
    for (int i = 0; i < n * n; ++i) vectors[i / n][i % n] = number(i / n == i % n ? 1 : 0);
    for (int sweep = 0; rotated && sweep < 40; ++sweep) {
      rotated = false;
      for (int p = 0; p < n; ++p) {
        for (int q = p + 1; q < n; ++q) rotated |= rotate(x, vectors, n, p, q);
      }
    }
    for (int last = n - 1; last >= 0; --last) {
      for (int j = 0; j < last; ++j) {
        const M unsorted = x[j][j] > x[j + 1][j + 1];
        exchange_where(unsorted, x[j][j], x[j + 1][j + 1]);
        for (int i = 0; i < n; ++i) exchange_where(unsorted, vectors[i][j], vectors[i][j + 1]);
      }
      values.set(first, last, 0, x[last][last]);
      const V sign = leading_sign(vectors, n, last);
      for (int i = 0; i < n; ++i) a.set(first, i, last, vectors[i][last] ^ sign);
    }
    return !rotated;
  });
  if (sound) values.write(call.output(0));
  if (sound) a.write(call.output(1));
  return sound;
}

template <bool (*Try)(const KernelCall&)> void if_small(const KernelCall& call) {
  if (call.input(0).size == 0 || call.input(0).shape[-1] > largest_side || !Try(call)) run_on_reference(call);
}

void solve_small(const KernelCall& call) { if_small<solve>(call); }
void det_small(const KernelCall& call) { if_small<det>(call); }
void cholesky_small(const KernelCall& call) { if_small<cholesky>(call); }
void eigh_small(const KernelCall& call) { if_small<eigh>(call); }

}  // namespace
}  // namespace ndtape::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndtape::detail::cpu {

HWY_EXPORT(solve_small);
HWY_EXPORT(det_small);
HWY_EXPORT(cholesky_small);
HWY_EXPORT(eigh_small);

void add_small_matrices(const OpTable& table) {
  const std::pair<std::string_view, Kernel> kernels[] = {{"solve",
                                                          [](const KernelCall& call) {
                                                            HWY_DYNAMIC_DISPATCH(solve_small)
                                                            (call);
                                                          }},
                                                         {"det",
                                                          [](const KernelCall& call) {
                                                            HWY_DYNAMIC_DISPATCH(det_small)
                                                            (call);
                                                          }},
                                                         {"cholesky",
                                                          [](const KernelCall& call) {
                                                            HWY_DYNAMIC_DISPATCH(cholesky_small)
                                                            (call);
                                                          }},
                                                         {"eigh", [](const KernelCall& call) {
                                                            HWY_DYNAMIC_DISPATCH(eigh_small)
                                                            (call);
                                                          }}};
  for (const auto& [op, kernel] : kernels) {
    for (const DType dtype : {DType::float32, DType::float64}) table.add_kernel(op, Backend::cpu, dtype, kernel);
  }
}

}  // namespace ndtape::detail::cpu
#endif
