// Attention with a query in each lane. Compiled once per target: include it after hwy/foreach_target.h.
//
// Keys and values then need no packing, and the softmax no sum across lanes. As in FlashAttention, it goes through the
// keys in chunks whose scores stay in the L1 cache, and rescales its sums as the maximum grows.
#if defined(NDTAPE_KERNELS_CPU_ATTENTION_PANEL_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef NDTAPE_KERNELS_CPU_ATTENTION_PANEL_INL_HPP
#undef NDTAPE_KERNELS_CPU_ATTENTION_PANEL_INL_HPP
#else
#define NDTAPE_KERNELS_CPU_ATTENTION_PANEL_INL_HPP
#endif

#include <algorithm>
#include <cstdint>
#include <limits>

#include "backends/cpu/gemm/gemm_tiles-inl.hpp"
#include "backends/cpu/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ndtape::detail::cpu::HWY_NAMESPACE::panel {

using std::int64_t;

using tiles::lanes, tiles::max_vectors;

/// In keys, and a multiple of six.
inline constexpr int64_t max_chunk = 66;
template <class T> inline constexpr int64_t max_queries = tiles::max_columns<T>;

/// The elements that `Task::scratch` must have.
template <class T> int64_t scratch_size(int64_t features, int64_t values) {
  return (features + values + max_chunk + 1) * max_queries<T>;
}

/// Up to `max_queries` queries of one head.
template <class T> struct Task {
  /// The bias has null data where there is none.
  Matrix<T> query, key, value, bias;
  int64_t queries, keys, features, values;
  T scale;
  /// The last key that the first query sees. Each later query sees one more.
  int64_t diagonal;
  T *scratch, *out;
  /// Gets each query's sum of unnormalised weights, and has room for `max_queries`.
  T* totals;
};

template <class T, int Vectors> class Panel {
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  static constexpr D d{};
  static constexpr int64_t width = int64_t{Vectors} * lanes<T>;
  static constexpr T hidden = -std::numeric_limits<T>::infinity();

 public:
  explicit Panel(const Task<T>& task)
      : task_(task),
        queries_(task.scratch),
        sums_(queries_ + task.features * width),
        scores_(sums_ + task.values * width),
        most_(scores_ + max_chunk * width) {}

  /// Returns whether the results are finite.
  bool run() {
    load_transposed(task_.query, task_.features, queries_);
    const V scale = hn::Set(d, task_.scale);
    map_row(
        task_.features * width, queries_, [=](V x) HWY_ATTR { return x * scale; }, queries_);
    std::fill_n(most_, width, hidden);
    std::fill_n(task_.totals, width, T{0});
    const int64_t seen = std::min(task_.keys, task_.diagonal + task_.queries);
    const int64_t chunks = (seen + max_chunk - 1) / max_chunk, chunk = ((seen + chunks - 1) / chunks + 5) / 6 * 6;
    for (int64_t first = 0; first < seen; first += chunk) add_chunk(first, std::min(chunk, seen - first));
    return store_results();
  }

 private:
  static HWY_INLINE V load(const T* rows, int64_t row, int64_t vector) {
    return hn::LoadU(d, rows + row * width + vector * lanes<T>);
  }
  static HWY_INLINE void store(V x, T* rows, int64_t row, int64_t vector) {
    hn::StoreU(x, d, rows + row * width + vector * lanes<T>);
  }

  /// Gives `finish(row, vector, sum)` each vector of `Rows` rows of a · b, from `first` on.
  template <int Rows, class Finish>
  static HWY_INLINE void multiply_rows(const Matrix<T>& a, int64_t first, const T* b, int64_t terms,
                                       const Finish& finish) {
    V sums[Rows * Vectors];
    HWY_UNROLL(24)
    for (V& sum : sums) sum = hn::Zero(d);
    const T* const corner = a.data + first * a.row_stride;
    int64_t term = 0;
    do {
      V row[Vectors];
      HWY_UNROLL(4)
      for (int v = 0; v < Vectors; ++v) row[v] = load(b, term, v);
      HWY_UNROLL(6)
      for (int i = 0; i < Rows; ++i) {
        const V factor = hn::Set(d, corner[term * a.column_stride + i * a.row_stride]);
        HWY_UNROLL(4)
        for (int v = 0; v < Vectors; ++v) sums[i * Vectors + v] = hn::MulAdd(factor, row[v], sums[i * Vectors + v]);
      }
    } while (++term < terms);
    HWY_UNROLL(24)
    for (int s = 0; s < Rows * Vectors; ++s) finish(first + s / Vectors, s % Vectors, sums[s]);
  }

  template <class Finish>
  static HWY_NOINLINE void multiply(const Matrix<T> a, int64_t rows, const T* b, int64_t terms, const Finish finish) {
    int64_t row = 0;
    for (; row + 6 <= rows; row += 6) multiply_rows<6>(a, row, b, terms, finish);
    for (; row + 2 <= rows; row += 2) multiply_rows<2>(a, row, b, terms, finish);
    if (row < rows) multiply_rows<1>(a, row, b, terms, finish);
  }

  /// Makes a row of each column of `x`, which has a row for each query. The spare lanes get zeros.
  void load_transposed(const Matrix<T>& x, int64_t columns, T* to) const {
    if (x.column_stride == 1) return copy_transposing<true>(d, columns, task_.queries, x.data, x.row_stride, to, width);
    for (int64_t j = 0; j < columns; ++j) {
      for (int64_t i = 0; i < width; ++i) to[j * width + i] = i < task_.queries ? *starting_at(x, i, j).data : T{0};
    }
  }

  void add_chunk(int64_t first, int64_t count) {
    score(first, count);
    HWY_ALIGN T kept[width];
    exponentiate(count, kept);
    const Matrix<T> values = transposed(starting_at(task_.value, first, 0));
    if (first == 0) std::fill_n(sums_, task_.values * width, T{0});
    multiply(values, task_.values, scores_, count,
             [sums = sums_, factors = &kept[0]](int64_t row, int v, V sum)
                 HWY_ATTR { store(hn::MulAdd(load(sums, row, v), load(factors, 0, v), sum), sums, row, v); });
  }

  void score(int64_t first, int64_t count) {
    static constexpr T no_bias = 0;
    const Matrix<T> keys = starting_at(task_.key, first, 0);
    const Matrix<T> bias = task_.bias.data != nullptr ? starting_at(task_.bias, 0, first) : Matrix<T>{&no_bias, 0, 0};
    if (bias.row_stride == 0 && first + count - 1 <= task_.diagonal) {
      return multiply(keys, count, queries_, task_.features,
                      [bias, scores = scores_](int64_t key, int v, V sum)
                          HWY_ATTR { store(sum + hn::Set(d, bias.data[key * bias.column_stride]), scores, key, v); });
    }
    if (bias.row_stride != 0) load_transposed(bias, count, scores_);
    for (int64_t key = 0; key < count; ++key) {
      if (bias.row_stride == 0) std::fill_n(scores_ + key * width, width, bias.data[key * bias.column_stride]);
      std::fill_n(scores_ + key * width, std::clamp<int64_t>(first + key - task_.diagonal, 0, width), hidden);
    }
    multiply(keys, count, queries_, task_.features, [scores = scores_](int64_t key, int v, V sum) HWY_ATTR {
      store(sum + load(scores, key, v), scores, key, v);
    });
  }

  /// Turns the scores into weights. `kept` gets the factors that bring the earlier sums to the same maximum.
  void exponentiate(int64_t count, T* kept) {
    T* const scores = scores_;
    V shift[Vectors], total[Vectors];
    HWY_UNROLL(4)
    for (int v = 0; v < Vectors; ++v) shift[v] = load(most_, 0, v);
    for (int64_t key = 0; key < count; ++key) {
      HWY_UNROLL(4)
      for (int v = 0; v < Vectors; ++v) shift[v] = hn::Max(load(scores, key, v), shift[v]);
    }
    // A NaN may be missed there. It shows in the results.
    HWY_UNROLL(4)
    for (int v = 0; v < Vectors; ++v) {
      const V before = load(most_, 0, v);
      store(shift[v], most_, 0, v);
      shift[v] = hn::IfThenZeroElse(shift[v] == hn::Set(d, hidden), shift[v]);
      store(math::weight_exp(d, before - shift[v]), kept, 0, v);
      total[v] = hn::Zero(d);
    }
    for (int64_t key = 0; key < count; ++key) {
      HWY_UNROLL(4)
      for (int v = 0; v < Vectors; ++v) {
        const V weight = math::weight_exp(d, load(scores, key, v) - shift[v]);
        store(weight, scores, key, v);
        total[v] += weight;
      }
    }
    HWY_UNROLL(4)
    for (int v = 0; v < Vectors; ++v)
      store(hn::MulAdd(load(task_.totals, 0, v), load(kept, 0, v), total[v]), task_.totals, 0, v);
  }

  bool store_results() {
    T* const sums = sums_;
    const int64_t values = task_.values;
    // Zero times anything that is not finite is NaN.
    V faults = hn::Zero(d);
    for (int v = 0; v < Vectors; ++v) {
      const V total = load(task_.totals, 0, v);
      const V factor = hn::IfThenZeroElse(total == hn::Zero(d), hn::Set(d, T{1}) / total);
      for (int64_t row = 0; row < values; ++row) {
        const V result = load(sums, row, v) * factor;
        store(result, sums, row, v);
        faults = faults | result * hn::Zero(d);
      }
    }
    copy_transposing<false>(d, task_.queries, values, sums, width, task_.out, values);
    return hn::AllTrue(d, faults == hn::Zero(d));
  }

  const Task<T>& task_;
  /// Each has rows of `width`: one for each feature, for each value's feature, for each key of a chunk, and one.
  T *queries_, *sums_, *scores_, *most_;
};

/// Returns whether the results are finite. No size may be zero.
template <class T, int Vectors = max_vectors> bool attend(const Task<T>& task) {
  if constexpr (Vectors > 1) {
    if (task.queries <= int64_t{Vectors - 1} * lanes<T>) return attend<T, Vectors - 1>(task);
  }
  return Panel<T, Vectors>(task).run();
}

}  // namespace ndtape::detail::cpu::HWY_NAMESPACE::panel
HWY_AFTER_NAMESPACE();

#endif
