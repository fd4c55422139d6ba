// matmul as calls of gemm.

#include <complex>

#include "backends/cpu/gemm/gemm.hpp"
#include "backends/cpu/kernels.hpp"
#include "backends/matmul_loop.hpp"
#include "runtime/parallel.hpp"
#include "runtime/visit_dtype.hpp"

namespace ndtape::detail::cpu {
namespace {

using std::int64_t;

/// Makes one product of those along the batch's innermost axis, where they share a matrix and the rest of them is one
/// matrix too. Returns whether it did.
template <class T> bool fold(Product<T>& p, const StridedLoop<3>::Axis& axis) {
  constexpr int64_t item = sizeof(T);
  const int64_t a_step = axis.strides[1] / item, b_step = axis.strides[2] / item;
  if (b_step != 0 || (p.m > 1 && a_step != p.m * p.a.row_stride)) return false;
  if (p.m == 1) p.a.row_stride = a_step;
  p.m *= axis.size;
  return true;
}

template <class T> [[gnu::noinline]] void multiply_batch(const RawArray& a, const RawArray& b, const RawArray& c) {
  const MatmulLoop loop(a, b);
  if (loop.k == 0) return static_cast<void>(std::fill_n(c.data<T>(), c.size, T{}));
  const Matrix<T> left{a.data<T>(), loop.a.row, loop.a.column}, right{b.data<T>(), loop.b.row, loop.b.column};
  Product<T> first{loop.m, loop.n, loop.k, left, right, c.data<T>(), loop.n, false};
  StridedLoop<3> batch;
  for (int axis = fold(first, loop.batch.axis(0)) ? 1 : 0; axis < loop.batch.rank(); ++axis) {
    batch.add_axis(loop.batch.axis(axis).size, loop.batch.axis(axis).strides);
  }
  batch.simplify(Visit::in_order);

  const auto multiply = [&](int64_t begin, int64_t end, bool threaded) {
    batch.for_each(begin, end, [&](const auto& at) {
      Product<T> p = first;
      p.c = &element_at<T>(c.bytes(), at[0]);
      p.a.data = &element_at<T>(a.bytes(), at[1]);
      p.b.data = &element_at<T>(b.bytes(), at[2]);
      run_product(p, threaded);
    });
  };
  // In multiply-adds, with an allowance for the call. The cap only keeps the product in range.
  constexpr int64_t task_work = 1 << 19, call_work = 256;
  const int64_t work = std::min(first.m * first.n, 4 * task_work) * std::min(first.k, 4 * task_work) + call_work;
  const int64_t count = batch.size(), threads = count == 1 ? 1 : num_threads();
  // A few large products that do not share out evenly are better split one by one.
  if (count == 1 || (work >= 2 * task_work && count < 4 * threads && count % threads != 0)) {
    return multiply(0, count, true);
  }
  parallel_for(count, task_work / work, [&](int64_t begin, int64_t end) { multiply(begin, end, false); });
}

template <class T> void matmul(const KernelCall& call) {
  const RawArray &a = call.input(0), &b = call.input(1), &c = call.output();
  if (a.shape.rank() != 2 || b.shape.rank() != 2) return multiply_batch<T>(a, b, c);
  const auto matrix = [](const RawArray& x) {
    return Matrix<T>{x.data<T>(), x.strides.data()[0], x.strides.data()[1]};
  };
  gemm(a.shape[0], b.shape[1], a.shape[1], matrix(a), matrix(b), c.data<T>(), b.shape[1], false);
}

}  // namespace

void add_matmul(const OpTable& table) {
  for_each_type(inexact_types, [&]<class T>(T) { table.add_kernel("matmul", Backend::cpu, dtype_of<T>, matmul<T>); });
}

}  // namespace ndtape::detail::cpu
