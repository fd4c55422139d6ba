#include "ndtape/ops/accumulations.hpp"

#include "kernels/dense.hpp"
#include "kernels/reference/kernels.hpp"
#include "ndtape/ops/rearranging.hpp"
#include "ops/composing.hpp"

namespace ndtape {
namespace detail::ops {
namespace {

/// Along the last axis, `x` one place later and `first` before it.
NDArray delayed(const NDArray& x, int first) {
  return concat({full_like(x(ellipsis, range(0, 1)), first), x(ellipsis, range(0, -1))}, -1);
}

/// Along the last axis, y[0] = b[0] and y[i] = a[i] y[i - 1] + b[i]. Its gradient is the same recurrence backwards, so
/// products are differentiated without a division.
struct LinearScan : Definition {
  static constexpr std::string_view name = "linear_scan";
  static constexpr Arity arity{2};
  static constexpr Kinds accepts = numbers;
  static Shape shape(Inputs in, const Params&) {
    normalize_axis(-1, in[0].rank());
    return agreed_shape("factors", in[0].shape(), "terms", in[1].shape());
  }
  static constexpr Saves saves{.inputs = InputSet::only(0), .outputs = true};
  static void gradients(Backward& backward, const Params&) {
    const NDArray factors = delayed(flip(conjugated(backward.input(0)), -1), 0);
    const NDArray g = flip(apply<LinearScan>(factors, flip(backward.upstream(0), -1)), -1);
    if (backward.needs(0)) backward.add(0, times(g, delayed(backward.output(0), 0)));
    backward.add(1, g);
  }
  template <class T> static void kernel(const KernelCall& call) {
    using Wide = reference::Wide<T>;
    const Dense<T> a(call, 0), b(call, 1);
    const int64_t length = call.output().shape[-1];
    for (int64_t first = 0; first < call.output().size; first += length) {
      Wide y{};
      for (int64_t i = first; i < first + length; ++i) {
        // NOLINTNEXTLINE(bugprone-signed-char-misuse)
        y = i == first ? static_cast<Wide>(b[i]) : static_cast<Wide>(a[i]) * y + static_cast<Wide>(b[i]);
        call.output().data<T>()[i] = static_cast<T>(y);
      }
    }
  }
};

struct CumProd : Definition {
  static constexpr std::string_view name = "cumprod";
  using Params = CumSum::Params;
  static DType result_type(DType dtype) { return total_type(dtype); }
  static Shape shape(Inputs in, const Params& p) { return CumSum::shape(in, p); }
  static NDArray compose(Inputs in, const Params& p) {
    NDArray x = moveaxis(in_dtype(in[0], total_type(in[0].dtype())), p.axis, -1);
    if (p.reverse) x = flip(x, -1);
    if (p.exclusive) x = delayed(x, 1);
    const NDArray y = apply<LinearScan>(x, where(arange(x.shape()[-1]) == 0, x, 0));
    return moveaxis(p.reverse ? flip(y, -1) : y, -1, p.axis).contiguous();
  }
};

struct Merge : Definition {
  static constexpr Arity arity{1, Arity::any};
  static Shape shape(Inputs in, const Params&) {
    Shape shape = in[0].shape();
    for (int i = 1; i < in.size(); ++i) shape = broadcast_shapes(shape, in[i].shape());
    return shape;
  }
};

struct MergeAdd : Merge {
  static constexpr std::string_view name = "merge_add";
  static NDArray compose(Inputs in, const Params&) {
    NDArray total = in.size() == 1 ? in[0].copy() : in[0];
    for (int i = 1; i < in.size(); ++i) total = std::move(total) + in[i];
    return total;
  }
};

struct MergeMax : Merge {
  static constexpr std::string_view name = "merge_max";
  static constexpr Kinds accepts = ordered_kinds;
  static NDArray compose(Inputs in, const Params& p) {
    const Shape common = shape(in, p);
    Arrays layers;
    for (int i = 0; i < in.size(); ++i) layers.push_back(broadcast_to(in[i], common));
    return max(stack(layers), 0);
  }
};

struct ClipByNorm : OnInexact {
  static constexpr std::string_view name = "clip_by_norm";
  struct Params {
    double limit = 1;
    Axes axes = all();
    void fields(Fields& field) {
      field.required("limit", limit);
      field("axes", axes);
    }
  };
  static Shape shape(Inputs in, const Params& p) {
    if (!(p.limit >= 0)) refuse("limit is {}, and must be 0 or more", p.limit);
    [[maybe_unused]] const AxisSet in_range(p.axes, in[0].rank());
    return in[0].shape();
  }
  static NDArray compose(Inputs in, const Params& p) {
    const NDArray norm = norm2(in[0], p.axes, {.keepdims = true}), within = norm <= p.limit;
    return in[0] * where(within, 1, p.limit / where(within, 1, norm));
  }
};

}  // namespace
}  // namespace detail::ops

using namespace detail;
using namespace detail::ops;

void detail::add_accumulation_ops(OpTable& table) {
  add_family(table, OpList<LinearScan, CumProd, MergeAdd, MergeMax, ClipByNorm>{});
  reference::add_kernel(table, LinearScan::name, number_types,
                        []<class T>(T, const KernelCall& call) { LinearScan::kernel<T>(call); });
}

NDArray cumprod(const NDArray& x, int axis, const ScanOptions& options) {
  return apply_with<CumProd>({options, axis}, x);
}

NDArray merge_add(const std::vector<NDArray>& arrays) {
  return dispatch(op_of<MergeAdd>(), operands_of(arrays), &OwnedParams::nothing);
}

NDArray merge_max(const std::vector<NDArray>& arrays) {
  return dispatch(op_of<MergeMax>(), operands_of(arrays), &OwnedParams::nothing);
}

NDArray clip_by_norm(const NDArray& x, double limit, const Axes& axes) {
  return apply_with<ClipByNorm>({limit, axes}, x);
}

}  // namespace ndtape
