// matmul as calls of gemm.

#include <complex>

#include "backends/cpu/gemm/byte_matmul.hpp"
#include "backends/cpu/gemm/gemm.hpp"
#include "backends/cpu/gemm/simd_gemm.hpp"
#include "backends/cpu/kernels.hpp"
#include "backends/cpu/layer_kernels.hpp"
#include "backends/cpu/loops/simd_runs.hpp"
#include "backends/dense.hpp"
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

template <class T>
[[gnu::noinline]] void multiply_batch(const RawArray& a, const RawArray& b, const RawArray& c,
                                      const Epilogue* epilogue = nullptr) {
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
      if constexpr (std::is_same_v<T, float>) {
        if (epilogue != nullptr) return run_product(p, threaded, epilogue->starting_at((p.c - first.c) / p.n, 0));
      }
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

template <class T> Product<T> plain_product(const RawArray& a, const RawArray& b, const RawArray& c) {
  const auto matrix = [](const RawArray& x) {
    return Matrix<T>{x.data<T>(), x.strides.data()[0], x.strides.data()[1]};
  };
  return {a.shape[0], b.shape[1], a.shape[1], matrix(a), matrix(b), c.data<T>(), b.shape[1], false};
}

template <class T> void multiply(const RawArray& a, const RawArray& b, const RawArray& c) {
  if (a.shape.rank() != 2 || b.shape.rank() != 2) return multiply_batch<T>(a, b, c);
  run_product(plain_product<T>(a, b, c), true);
}

template <class T> void matmul(const KernelCall& call) { multiply<T>(call.input(0), call.input(1), call.output()); }

/// Multiplies where `narrow`, a matrix of another dtype, is the left or right operand of `p`. It is widened in blocks,
/// each of which is used while it is in the cache.
void multiply_widening(const Product<float>& p, const RawArray& narrow, bool left) {
  const int64_t sides = left ? p.m : p.n, uses = left ? p.n : p.m;
  const int64_t side_stride = narrow.strides[left ? 0 : 1], term_stride = narrow.strides[left ? 1 : 0];
  const bool along_terms = term_stride == 1;
  if (is_half(narrow.dtype) && along_terms && uses <= HalfDots::most_vectors) {
    const int64_t row_step = left ? p.c_row_stride : 1;
    return share_work(sides, p.k * uses, [&](int64_t begin, int64_t end) {
      simd_gemm(HalfDots{narrow.dtype, narrow.bytes() + begin * side_stride * 2, side_stride, p.k, end - begin, uses,
                         left ? transposed(p.b) : p.a, p.c + begin * row_step, row_step, left ? 1 : p.c_row_stride});
    });
  }
  // With few uses of each element, reading them is the work, and the block should fit the first-level cache.
  const int64_t area = uses <= 4 ? 4096 : 1 << 17,
                length = std::min<int64_t>(along_terms ? p.k : sides, uses <= 4 ? 1024 : 512);
  const int64_t lines = area / length / 4 * 4, side_step = along_terms ? lines : length,
                term_step = along_terms ? length : lines;
  const RunFunction widen = conversion_run(narrow.dtype, DType::float32)->function;
  const int64_t unit = std::min<int64_t>(side_step, 64), item = item_size(narrow.dtype);
  share_work((sides - 1) / unit + 1, unit * p.k * (uses / 8 + 1), [&](int64_t begin, int64_t end) {
    const Buffer<float> block({area});
    for (int64_t side = begin * unit, last = std::min(end * unit, sides); side < last; side += side_step) {
      for (int64_t term = 0; term < p.k; term += term_step) {
        const int64_t side_count = std::min(side_step, last - side), term_count = std::min(term_step, p.k - term);
        const auto [runs, run] = along_terms ? std::pair(side_count, term_count) : std::pair(term_count, side_count);
        const char* const corner = narrow.bytes() + (side * side_stride + term * term_stride) * item;
        for (int64_t i = 0; i < runs; ++i)
          widen(block.begin() + i * run, corner + i * (along_terms ? side_stride : term_stride) * item, nullptr,
                nullptr, 0, run);
        const Matrix<float> widened =
            along_terms == left ? Matrix<float>{block.begin(), run, 1} : Matrix<float>{block.begin(), 1, run};
        Product<float> part = p.terms(term, term_count);
        part = left ? part.block(side, side_count, 0, p.n) : part.block(0, p.m, side, side_count);
        (left ? part.a : part.b) = widened;
        run_product(part, false);
      }
    }
  });
}

/// Operands may have any real dtype. A large matrix, such as a layer's weight, is never widened whole.
void matmul_in_floats(const KernelCall& call) {
  const RawArray &a = call.input(0), &b = call.input(1), &c = call.output();
  if (a.dtype == DType::float32 && b.dtype == DType::float32) return multiply<float>(a, b, c);
  const auto can_stream = [](const RawArray& x) {
    return x.dtype != DType::float32 && x.shape.rank() == 2 && x.size >= 4096 &&
           (x.strides[0] == 1 || x.strides[1] == 1);
  };
  const bool left = can_stream(a) && b.shape.rank() <= 2 && (a.size > b.size || !can_stream(b));
  if (!left && !can_stream(b))
    return multiply<float>(raw(input_as(call, 0, DType::float32)), raw(input_as(call, 1, DType::float32)), c);
  const Dense<float> other(call, left ? 1 : 0);
  const int64_t k = a.shape[-1], m = a.size / k, n = b.size / k;
  const Matrix<float> none{other.begin(), 0, 0}, dense{other.begin(), left ? n : k, 1};
  multiply_widening({m, n, k, left ? none : dense, left ? dense : none, c.data<float>(), n, false}, left ? a : b, left);
}

}  // namespace

void matmul_and_finish(const KernelCall& call, const Epilogue& epilogue) {
  const RawArray &a = call.input(0), &b = call.input(1), &c = call.output();
  if (a.shape.rank() != 2 || b.shape.rank() != 2) return multiply_batch<float>(a, b, c, &epilogue);
  run_product(plain_product<float>(a, b, c), true, epilogue);
}

void add_matmul(const OpTable& table) {
  table.add_converting_kernel("matmul", DType::float32, matmul_in_floats);
  table.add_kernel("byte_matmul", Backend::cpu, DType::float32, byte_matmul);
  for_each_type(Types<double>() + complex_types,
                [&]<class T>(T) { table.add_kernel("matmul", Backend::cpu, dtype_of<T>, matmul<T>); });
}

}  // namespace ndtape::detail::cpu
