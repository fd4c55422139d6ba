// Kernels that move elements without computing on them.

#include <algorithm>
#include <cstring>

#include "backends/reference/kernels.hpp"
#include "backends/reference/repeats.hpp"
#include "ndtape/ops/gather.hpp"
#include "ndtape/ops/joining.hpp"
#include "ndtape/ops/scatter.hpp"
#include "runtime/copy.hpp"

namespace ndtape::detail::reference {
namespace {

void copy(const KernelCall& call) { convert_elements(call.output(), call.input(0)); }

void concat(const KernelCall& call) {
  RawArray part = call.output();
  const int axis = params<ops::AxisParams>(call).axis;
  for (int i = 0; i < call.num_inputs(); ++i) {
    part.shape = call.input(i).shape;
    part.size = call.input(i).size;
    part.contiguous = is_c_contiguous(part);
    copy_elements(part, call.input(i));
    part.offset += part.shape[axis] * part.strides[axis];
  }
}

/// The positions that index arrays choose in an array, paired with the elements of an array of values.
class Indexed {
 public:
  /// Checks every index, so that nothing is written where one is out of range.
  Indexed(const KernelCall& call, int first_index, const ops::IndexParams& p, const RawArray& array,
          const RawArray& values) {
    const int axis = normalize_axis(p.axis, array.shape.rank()), end = axis + call.num_inputs() - first_index;
    Shape common;
    for (int i = first_index; i < call.num_inputs(); ++i) common = broadcast_shapes(common, call.input(i).shape);
    offsets_ = allocate(common, DType::int64);
    std::fill_n(raw(offsets_).data<std::int64_t>(), offsets_.size(), 0);
    for (int i = axis; i < end; ++i) add_offsets(call.input(first_index + i - axis), array, i, p.wrap);

    // The values broadcast from their last axis on.
    int value_axis = values.shape.rank();
    const auto next_value_stride = [&] {
      --value_axis;
      return value_axis < 0 || values.shape[value_axis] == 1 ? 0 : values.strides[value_axis] * item_size(values.dtype);
    };
    const auto array_stride = [&](int i) { return array.strides[i] * item_size(array.dtype); };
    for (int i = array.shape.rank() - 1; i >= end; --i)
      inner_.add_axis(array.shape[i], {array_stride(i), next_value_stride()});
    for (int i = common.rank() - 1; i >= 0; --i)
      outer_.add_axis(common[i], {0, next_value_stride(), offsets_.strides()[i]});
    for (int i = axis - 1; i >= 0; --i) outer_.add_axis(array.shape[i], {array_stride(i), next_value_stride(), 0});
    inner_.simplify(Visit::by_memory);
    outer_.simplify(Visit::in_order);
  }

  const NDArray& offsets() const noexcept { return offsets_; }
  /// The elements that one combination of indices chooses, for one position on the axes before them.
  std::int64_t slice_size() const noexcept { return inner_.size(); }

  /// Calls `f(run)` with the array as the run's array 0 and the values as array 1, in the order of the indices.
  template <class F> void for_each_run(const RawArray& array, const RawArray& values, const F& f) const {
    for_each_run_at(array, values, [&](const Run& run, std::int64_t, std::int64_t) { f(run); });
  }

  /// Calls `f(run, the position among the indices, the run's start within its slice)`.
  template <class F> void for_each_run_at(const RawArray& array, const RawArray& values, const F& f) const {
    if (inner_.size() == 0) return;
    const auto* offsets = raw(offsets_).data<const std::int64_t>();
    const auto [array_stride, value_stride] = inner_.axis(0).strides;
    Run run{{}, {array_stride, value_stride}, 0};
    outer_.for_each([&](const auto& at) {
      std::int64_t start = 0;
      inner_.for_each_run(0, inner_.size(), [&](const auto& within, std::int64_t count) {
        run.data = {array.bytes() + at[0] + offsets[at[2]] + within[0], values.bytes() + at[1] + within[1]};
        run.count = count;
        f(run, at[2], start);
        start += count;
      });
    });
  }

 private:
  void add_offsets(const RawArray& indices, const RawArray& array, int axis, bool wrap) {
    const std::int64_t size = array.shape[axis], stride = array.strides[axis] * item_size(array.dtype);
    const RawArray& offsets = raw(offsets_);
    visit_dtype(integer_types, indices.dtype, [&]<class T>(T) {
      StridedLoop<2>(offsets.shape, {&offsets, &indices}).for_each([&](const auto& at) {
        const T index = element_at<T>(indices.bytes(), at[1]);
        if (std::cmp_less(index, wrap ? -size : 0) || std::cmp_greater_equal(index, size)) {
          refuse("index {} is out of range for axis {} of size {}", index, axis, size);
        }
        const auto position = convert<std::int64_t>(index);
        element_at<std::int64_t>(offsets.bytes(), at[0]) += (position < 0 ? position + size : position) * stride;
      });
    });
  }

  /// The bytes from the array's first element that each combination of indices stands for.
  NDArray offsets_;
  /// Over the array, the values and `offsets_` (in elements), for the axes up to and with the indices.
  StridedLoop<3> outer_;
  /// Over the array and the values, for the axes after the indices.
  StridedLoop<2> inner_;
};

template <class T> void copy_run(const Run& run, int to, int from) {
  if (run.strides[0] == sizeof(T) && run.strides[1] == sizeof(T)) {
    std::memcpy(run.data[to], run.data[from], static_cast<std::size_t>(run.count) * sizeof(T));
  } else {
    for (std::int64_t i = 0; i < run.count; ++i) run.at<T>(to, i) = run.at<T>(from, i);
  }
}

template <class T> T added(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return convert<T>(convert<std::uint64_t>(a) + convert<std::uint64_t>(b));
  } else {
    return convert<T>(a + b);
  }
}

template <class T> void add_run(const Run& run) {
  // Booleans that are updated in place may be foreign ones.
  using Held = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;
  for (std::int64_t i = 0; i < run.count; ++i) run.at<T>(0, i) = added<T>(run.at<Held>(0, i), run.at<T>(1, i));
}

/// Adds values at indices. Those of an index that repeats are summed in a wider type, and rounded once.
template <class T> class WideSums {
  using Sum = std::conditional_t<sizeof(T) == 2, double, Wide<T>>;

 public:
  explicit WideSums(const Indexed& indexed)
      : indexed_(indexed),
        repeats_(indexed.offsets()),
        sums_(allocate({repeats_.count(), indexed.slice_size(), std::int64_t{sizeof(Sum)}}, DType::uint8)) {}

  void add(const RawArray& array, const RawArray& values) const {
    indexed_.for_each_run_at(array, values, [&](const Run& run, std::int64_t position, std::int64_t start) {
      const auto [group, first, last] = repeats_[position];
      if (first && last) return add_run<T>(run);
      Sum* const sums = static_cast<Sum*>(raw(sums_).base) + group * indexed_.slice_size() + start;
      const std::int64_t count = run.count;
      for (std::int64_t i = 0; first && i < count; ++i) sums[i] = cast<Sum>(run.at<T>(0, i));
      if (run.strides[1] == sizeof(T)) {
        const T* const terms = &run.at<T>(1, 0);
        for (std::int64_t i = 0; i < count; ++i) sums[i] += cast<Sum>(terms[i]);
      } else {
        for (std::int64_t i = 0; i < count; ++i) sums[i] += cast<Sum>(run.at<T>(1, i));
      }
      for (std::int64_t i = 0; last && i < count; ++i) run.at<T>(0, i) = cast<T>(sums[i]);
    });
  }

 private:
  /// `convert` does not know the widest complex type.
  template <class To, class From> static To cast(From x) {
    if constexpr (sizeof(T) == 2) {
      return convert<To>(x);
    } else {
      return static_cast<To>(x);
    }
  }

  const Indexed& indexed_;
  Repeats repeats_;
  NDArray sums_;
};

template <class T> void put(const KernelCall& call) {
  const auto& p = params<ops::PutParams>(call);
  const RawArray &out = call.output(), &values = call.input(1);
  const Indexed indexed(call, 2, p, out, values);
  if (out.bytes() != call.input(0).bytes()) copy_elements(out, call.input(0));
  if constexpr (!std::is_integral_v<T>) {
    if (p.accumulate && indexed.offsets().size() > 1) return WideSums<T>(indexed).add(out, values);
  }
  indexed.for_each_run(out, values, [&](const Run& run) { p.accumulate ? add_run<T>(run) : copy_run<T>(run, 0, 1); });
}

template <class T> void put_extreme(const KernelCall& call) {
  const auto& p = params<ops::PutExtremeParams>(call);
  const RawArray &out = call.output(), &values = call.input(1);
  const Indexed indexed(call, 2, p, out, values);
  if (out.bytes() != call.input(0).bytes()) copy_elements(out, call.input(0));
  indexed.for_each_run(out, values, [&](const Run& run) {
    for (std::int64_t i = 0; i < run.count; ++i) {
      const T held = run.at<T>(0, i), offered = run.at<T>(1, i);
      if (is_nan(offered) || (p.largest ? offered > held : offered < held)) run.at<T>(0, i) = offered;
    }
  });
}

template <class T> void argwhere(const KernelCall& call) {
  const RawArray& x = call.input(0);
  const StridedLoop<1> loop(x.shape, {&x}, Visit::in_order);
  std::int64_t count = 0;
  loop.for_each([&](const auto& at) { count += element_at<T>(x.bytes(), at[0]) != T{} ? 1 : 0; });
  auto* row = size_output(call, 0, {count, x.shape.rank()}).template data<std::int64_t>();
  Ints index = Ints::filled(x.shape.rank(), 0);
  loop.for_each([&](const auto& at) {
    if (element_at<T>(x.bytes(), at[0]) != T{}) row = std::copy(index.begin(), index.end(), row);
    for (int axis = index.rank() - 1; axis >= 0 && ++index[axis] == x.shape[axis]; --axis) index[axis] = 0;
  });
}

}  // namespace

void add_put_extreme(const OpTable& table) {
  add_kernel(table, "put_extreme", ordered_types, []<class T>(T, const KernelCall& call) { put_extreme<T>(call); });
}

void add_movement(const OpTable& table) {
  for (const std::string_view op : {"copy", "astype", "stop_gradient"}) add_untyped_kernel(table, op, all_types, copy);
  add_untyped_kernel(table, "positive", number_types + half_types, copy);
  for (const std::string_view op : {"conj", "real"}) add_untyped_kernel(table, op, real_types + half_types, copy);
  for (const std::string_view op : {"floor", "ceil", "trunc", "round"}) {
    add_untyped_kernel(table, op, boolean_types + integer_types, copy);
  }
  add_untyped_kernel(table, "abs", boolean_types, copy);
  add_untyped_kernel(table, "concat", all_types, concat);
  add_kernel(table, "take", all_types, []<class T>(T, const KernelCall& call) {
    const RawArray &x = call.input(0), &out = call.output();
    Indexed(call, 1, params<ops::IndexParams>(call), x, out).for_each_run(x, out, [](const Run& run) {
      copy_run<T>(run, 1, 0);
    });
  });
  add_kernel(table, "put", all_types, []<class T>(T, const KernelCall& call) { put<T>(call); });
  add_kernel(table, "argwhere", computed_types, []<class T>(T, const KernelCall& call) { argwhere<T>(call); });
}

}  // namespace ndtape::detail::reference
