// Gathers and scatters. Index arrays become offsets a chunk at a time, in the first-level cache.

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "backends/cpu/kernels.hpp"
#include "backends/cpu/offsets.hpp"
#include "backends/dense.hpp"
#include "backends/reference/kernels.hpp"
#include "ndtape/ops/scatter.hpp"
#include "runtime/parallel.hpp"
#include "runtime/strided_loop.hpp"
#include "runtime/visit_dtype.hpp"

namespace ndtape::detail::cpu {
namespace {

using std::int64_t;

/// Some consecutive positions of the index arrays. Position i pairs the slice at `offsets[i]` from `origin` in the
/// indexed array with that at `i * value_step` from `values`. All of them count elements.
struct Chunk {
  int64_t origin;
  const int64_t* offsets;
  int64_t values, value_step, count;
};

class IndexLoop {
  static constexpr int most_arrays = 4, first_index_array = 2;
  static constexpr int64_t chunk_size = 1024;
  using Loop = StridedLoop<first_index_array + most_arrays>;

 public:
  IndexLoop(const KernelCall& call, int first, const ops::IndexParams& p, const RawArray& array, const RawArray& values)
      : count_(call.num_inputs() - first), elements_(array.bytes()), item_(item_size(array.dtype)) {
    if (count_ > most_arrays) return;
    const int axis = normalize_axis(p.axis, array.shape.rank());
    Shape common;
    for (int i = 0; i < count_; ++i) {
      const NDArray& given = call_of(call).inputs[first + i];
      // As int64, a huge one would count from the end.
      wraps_[i] = p.wrap && given.dtype() != DType::uint64;
      indices_[i] = input_as(call, first + i, DType::int64);
      common = broadcast_shapes(common, given.shape());
      sizes_[i] = array.shape[axis + i];
      strides_[i] = array.strides[axis + i];
    }
    const auto stride_of = [](const RawArray& x, int from_end) {
      return from_end > x.shape.rank() || x.shape[-from_end] == 1 ? 0 : x.strides[-from_end];
    };
    int from_end = 0;
    StridedLoop<2> slice;
    for (int i = array.shape.rank() - 1; i >= axis + count_; --i)
      slice.add_axis(array.shape[i], {array.strides[i], stride_of(values, ++from_end)});
    for (int i = 1; i <= common.rank(); ++i) {
      Loop::Bytes strides{0, stride_of(values, ++from_end)};
      for (int k = 0; k < count_; ++k) strides[first_index_array + k] = stride_of(raw(indices_[k]), i);
      loop_.add_axis(common[-i], strides);
    }
    positions_ = loop_.size();
    for (int i = axis - 1; i >= 0; --i)
      loop_.add_axis(array.shape[i], {array.strides[i], stride_of(values, ++from_end)});
    slice.simplify(Visit::in_order);
    loop_.simplify(Visit::in_order);
    width = slice.size();
    const auto [array_step, value_step] = slice.axis(0).strides;
    repeats_values = width > 1 && value_step == 0;
    usable = width > 0 && loop_.size() > 0 && slice.rank() == 1 &&
             (width == 1 || (array_step == 1 && (value_step == 1 || repeats_values)));
  }

  /// The slices that are chosen in all.
  int64_t size() const noexcept { return loop_.size(); }

  bool indices_are_in_range() const {
    bool in_range = true;
    for (int k = 0; k < count_; ++k) {
      const RawArray& x = raw(indices_[k]);
      const StridedLoop<1> loop(x.shape, {&x});
      loop.for_each_run(0, loop.size(), [&](const auto& at, int64_t count) {
        int64_t unused[chunk_size];
        const int64_t step = loop.axis(0).strides[0] / 8;
        for (int64_t i = 0; i < count; i += chunk_size) {
          in_range &= add_offsets(unused, &element_at<int64_t>(x.bytes(), at[0]) + i * step, step,
                                  std::min(chunk_size, count - i), sizes_[k], 1, wraps_[k], true);
        }
      });
    }
    return in_range;
  }

  /// Covers the positions with chunks, on threads. If `ordered`, those that may meet in the array come in their order.
  /// Returns false if it stopped at an index that is out of range.
  bool for_each_chunk(bool ordered, FunctionRef<void(const Chunk&)> f) const {
    const int64_t unit = ordered ? positions_ : 1;
    std::atomic<bool> in_range = true;
    share_work(size() / unit, unit * (width + 2), [&](int64_t begin, int64_t end) {
      if (!cover(begin * unit, end * unit, f)) in_range = false;
    });
    return in_range;
  }

  /// Whether the call is of a kind that this loop serves: a few index arrays, and slices of adjacent elements.
  bool usable = false;
  int64_t width = 0;
  /// Whether a slice of the values is one element throughout.
  bool repeats_values = false;

 private:
  /// Indices into a short row would each wait for its memory, which comes much sooner if it is asked for in order.
  void prefetch_rows(const Chunk& chunk, const std::array<const int64_t*, most_arrays>& varying) const {
    for (int k = 0; k < count_ && elements_ != nullptr; ++k) {
      if (varying[k] == nullptr || strides_[k] != 1 || sizes_[k] > 4 * chunk.count) continue;
      for (int64_t byte = 0; byte < sizes_[k] * item_; byte += 64)
        __builtin_prefetch(elements_ + chunk.origin * item_ + byte);
    }
  }

  bool cover(int64_t begin, int64_t end, FunctionRef<void(const Chunk&)> f) const {
    const Loop::Bytes& steps = loop_.axis(0).strides;
    int64_t offsets[chunk_size], known_count = 0;
    std::array<const int64_t*, most_arrays> known{};
    bool in_range = true;
    loop_.for_each_run(begin, end, [&](const auto& at, int64_t length) {
      for (int64_t first = 0; first < length && in_range; first += chunk_size) {
        Chunk chunk{at[0] + first * steps[0], offsets, at[1] + first * steps[1], steps[1],
                    std::min(chunk_size, length - first)};
        std::array<const int64_t*, most_arrays> varying{};
        for (int k = 0; k < count_; ++k) {
          const int64_t step = steps[first_index_array + k];
          const int64_t* const index = raw(indices_[k]).data<int64_t>() + (at[first_index_array + k] + first * step);
          if (step != 0) {
            varying[k] = index;
          } else if (*index < (wraps_[k] ? -sizes_[k] : 0) || *index >= sizes_[k]) {
            in_range = false;
          } else {
            chunk.origin += (*index < 0 ? *index + sizes_[k] : *index) * strides_[k];
          }
        }
        if (steps[0] == 0 && width == 1) prefetch_rows(chunk, varying);
        // Rows that share their indices share their offsets.
        if (varying != known || chunk.count > known_count) {
          bool fresh = steps[0] == 0 && varying != decltype(varying){};
          for (int64_t i = 0; !fresh && i < chunk.count; ++i) offsets[i] = i * steps[0];
          for (int k = 0; k < count_; ++k) {
            if (varying[k] == nullptr) continue;
            in_range &= add_offsets(offsets, varying[k], steps[first_index_array + k], chunk.count, sizes_[k],
                                    strides_[k], wraps_[k], std::exchange(fresh, false));
          }
          known = varying;
          known_count = chunk.count;
        }
        if (in_range) f(chunk);
      }
    });
    return in_range;
  }

  int count_;
  /// Null for an array that has only a layout yet.
  const char* elements_;
  int64_t item_;
  std::array<bool, most_arrays> wraps_{};
  std::array<NDArray, most_arrays> indices_;
  std::array<int64_t, most_arrays> sizes_{}, strides_{};
  /// Over the indexed array, the values and the index arrays, in elements.
  Loop loop_;
  /// The size of the index arrays' common shape.
  int64_t positions_ = 1;
};

/// Copies slices from the array to the values, or the other way if `Writes`.
template <int64_t Item, bool Writes>
void copy_slices(const IndexLoop& loop, const Chunk& chunk, char* array, char* values) {
  const auto each = [&, width = loop.width](const auto& copy) {
    char *const slices = array + chunk.origin * Item, *value = values + chunk.values * Item;
    const int64_t* const places = chunk.offsets;
    const int64_t value_step = chunk.value_step * Item;
    for (int64_t i = 0, size = chunk.count; i < size; ++i) {
      char* const slice = slices + places[i] * Item;
      Writes ? copy(slice, value + i * value_step, width) : copy(value + i * value_step, slice, width);
    }
  };
  if (loop.width == 1) return each([](char* to, const char* from, int64_t) { std::memcpy(to, from, Item); });
  if (!loop.repeats_values)
    return each([](char* to, const char* from, int64_t width) { std::memcpy(to, from, width * Item); });
  each([](char* to, const char* from, int64_t width) {
    char value[Item];
    std::memcpy(value, from, Item);
    for (int64_t j = 0; j < width; ++j) std::memcpy(to + j * Item, value, Item);
  });
}

template <bool Writes> bool copy_chosen(const IndexLoop& loop, const RawArray& array, const RawArray& values) {
  constexpr std::array by_size{copy_slices<1, Writes>, copy_slices<2, Writes>, copy_slices<4, Writes>,
                               copy_slices<8, Writes>, copy_slices<16, Writes>};
  const auto copy = by_size[std::countr_zero(static_cast<unsigned>(item_size(array.dtype)))];
  return loop.for_each_chunk(Writes, [&](const Chunk& chunk) { copy(loop, chunk, array.bytes(), values.bytes()); });
}

// The reference kernels take the calls that the loop does not serve, and say which index is out of range.

void take(const KernelCall& call) {
  const IndexLoop loop(call, 1, params<ops::IndexParams>(call), call.input(0), call.output());
  // An existing array must not be left half written.
  const bool may_start = loop.usable && (!call_of(call).in_place || loop.indices_are_in_range());
  if (!may_start || !copy_chosen<false>(loop, call.input(0), call.output())) run_on_reference(call);
}

/// Sets each chosen element of `array` to `combine(it, its value)`.
template <class Held, class T, class Combine>
void combine_chosen(const IndexLoop& loop, Held* array, const T* values, Combine combine) {
  loop.for_each_chunk(true, [&](const Chunk& chunk) {
    const int64_t width = loop.width, count = chunk.count, step = chunk.value_step;
    const int64_t* const offsets = chunk.offsets;
    for (int64_t i = 0; i < count; ++i) {
      Held* __restrict to = array + (chunk.origin + offsets[i]);
      const T* __restrict from = values + (chunk.values + i * step);
      if (width == 1) {
        *to = combine(*to, *from);
      } else if (loop.repeats_values) {
        for (int64_t j = 0; j < width; ++j) to[j] = combine(to[j], *from);
      } else {
        for (int64_t j = 0; j < width; ++j) to[j] = combine(to[j], from[j]);
      }
    }
  });
}

void start_from_input(const KernelCall& call) {
  if (call.output().bytes() != call.input(0).bytes()) copy_elements(call.output(), call.input(0));
}

/// Sums floats in a copy of the whole array as doubles, which pays where many of its elements are added to.
bool add_in_doubles(const KernelCall& call, const ops::PutParams& p) {
  const RawArray& out = call.output();
  const RawArray layout{{out.shape, contiguous_strides(out.shape)}, nullptr, out.size, DType::float64};
  const NDArray values = input_as(call, 1, DType::float32);
  const IndexLoop loop(call, 2, p, layout, raw(values));
  if (!loop.usable || out.size > 2 * loop.size() * loop.width || !loop.indices_are_in_range()) return false;
  const NDArray sums = dense_input(call, 0, DType::float64);
  combine_chosen(loop, raw(sums).data<double>(), raw(values).data<float>(), [](double a, float b) { return a + b; });
  copy_elements(out, raw(sums));
  return true;
}

/// The same for doubles, each with the rounding errors of its additions beside it. A sum that is not finite may have
/// overflowed on the way, and is left to the reference kernel.
bool add_with_compensation(const KernelCall& call, const ops::PutParams& p) {
  struct Sum {
    double rounded, error;
  };
  const RawArray &out = call.output(), &values = call.input(1);
  const RawArray layout{{out.shape, contiguous_strides(out.shape)}, nullptr, out.size, DType::float64};
  const IndexLoop loop(call, 2, p, layout, values);
  if (!loop.usable || out.size > 2 * loop.size() * loop.width || !loop.indices_are_in_range()) return false;
  const Dense<double> first(call, 0);
  const NDArray memory = allocate({out.size, 2}, DType::float64), totals = allocate(out.shape, DType::float64);
  Sum* const sums = static_cast<Sum*>(raw(memory).base);
  for (int64_t i = 0; i < out.size; ++i) sums[i] = {first[i], 0};
  combine_chosen(loop, sums, values.data<double>(), [](Sum sum, double x) {
    const double rounded = sum.rounded + x, taken = rounded - sum.rounded;
    return Sum{rounded, sum.error + ((sum.rounded - (rounded - taken)) + (x - taken))};
  });
  bool finite = true;
  for (int64_t i = 0; i < out.size; ++i) {
    finite &= std::isfinite(sums[i].error);
    raw(totals).data<double>()[i] = sums[i].error == 0 ? sums[i].rounded : sums[i].rounded + sums[i].error;
  }
  if (finite) copy_elements(out, raw(totals));
  return finite;
}

void put(const KernelCall& call) {
  const auto& p = params<ops::PutParams>(call);
  const RawArray &out = call.output(), &values = call.input(1);
  if (p.accumulate && !is_integer(out.dtype)) {
    const auto add = out.dtype == DType::float64 ? add_with_compensation : add_in_doubles;
    return is_floating(out.dtype) && add(call, p) ? void() : run_on_reference(call);
  }
  const IndexLoop loop(call, 2, p, out, values);
  if (!loop.usable || !loop.indices_are_in_range()) return run_on_reference(call);
  start_from_input(call);
  if (!p.accumulate) return void(copy_chosen<true>(loop, out, values));
  visit_dtype(integer_types, out.dtype, [&]<class T>(T) {
    using Word = std::make_unsigned_t<T>;
    combine_chosen(loop, out.data<Word>(), values.data<Word>(),
                   [](Word a, Word b) { return static_cast<Word>(a + b); });
  });
}

template <class T> void put_extreme(const KernelCall& call) {
  const auto& p = params<ops::PutExtremeParams>(call);
  const IndexLoop loop(call, 2, p, call.output(), call.input(1));
  if (!loop.usable || !loop.indices_are_in_range()) return run_on_reference(call);
  start_from_input(call);
  T* const out = call.output().data<T>();
  const T* const values = call.input(1).data<T>();
  if (p.largest)
    return combine_chosen(loop, out, values, [](T held, T x) { return x > held || reference::is_nan(x) ? x : held; });
  combine_chosen(loop, out, values, [](T held, T x) { return x < held || reference::is_nan(x) ? x : held; });
}

void argwhere(const KernelCall& call) {
  const Shape& shape = call.input(0).shape;
  const int rank = shape.rank();
  if (rank == 0 || call.input(0).size == 0) return run_on_reference(call);
  const NDArray mask = dense_input(call, 0, DType::boolean);
  const auto* const flags = raw(mask).data<const std::uint8_t>();
  const int tasks = task_count(mask.size(), 1 << 15);
  PoolVector<int64_t> starts(tasks + 1);
  run_tasks(tasks, [&](int task) {
    constexpr int64_t block = 240;
    int64_t total = 0;
    for (int64_t i = part_begin(mask.size(), tasks, task), end = part_begin(mask.size(), tasks, task + 1); i < end;
         i += block) {
      std::uint8_t count = 0;
      for (int64_t j = i; j < std::min(i + block, end); ++j) count += flags[j];
      total += count;
    }
    starts[task + 1] = total;
  });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  auto* const found = size_output(call, 0, {starts[tasks], rank}).data<int64_t>();
  run_tasks(tasks, [&](int task) {
    constexpr int64_t block = 1024;
    int64_t* row = found + starts[task] * rank;
    const int64_t begin = part_begin(mask.size(), tasks, task), end = part_begin(mask.size(), tasks, task + 1);
    Ints index = unravel(begin, shape);
    int64_t* const at = index.data();
    for (int64_t first = begin; first < end;) {
      const int64_t size = std::min({block, end - first, shape[-1] - at[rank - 1]});
      // Writing every column, and moving on only past those that are set, needs no branch.
      std::int32_t columns[block];
      int64_t count = 0;
      for (std::int32_t i = 0; i < size; count += flags[first + i++]) columns[count] = i;
      for (int axis = 0; axis < rank; ++axis) {
        const int64_t start = at[axis], varies = axis == rank - 1 ? -1 : 0;
        for (int64_t i = 0; i < count; ++i) row[i * rank + axis] = start + (columns[i] & varies);
      }
      row += count * rank;
      first += size;
      at[rank - 1] += size;
      for (int axis = rank - 1; axis > 0 && at[axis] == shape[axis]; --axis) {
        at[axis] = 0;
        ++at[axis - 1];
      }
    }
  });
}

}  // namespace

void add_indexing(const OpTable& table) {
  for_each_type(all_types, [&]<class T>(T) {
    table.add_kernel("take", Backend::cpu, dtype_of<T>, take);
    table.add_kernel("put", Backend::cpu, dtype_of<T>, put);
  });
  for_each_type(real_types,
                [&]<class T>(T) { table.add_kernel("put_extreme", Backend::cpu, dtype_of<T>, put_extreme<T>); });
  for_each_type(computed_types, [&]<class T>(T) { table.add_kernel("argwhere", Backend::cpu, dtype_of<T>, argwhere); });
}

}  // namespace ndtape::detail::cpu
