#include "ndtape/ops/accumulations.hpp"

#include "backends/dense.hpp"
#include "backends/reference/kernels.hpp"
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
    if (backward.needs(0)) {
      const NDArray earlier = delayed(backward.output(0), 0);
      backward.add(0, guarded_times(g, earlier, earlier));
    }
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

/// From the upstream gradient and x. Its kernel keeps the partial products in range.
struct CumProdGradient : OnInexact {
  static constexpr std::string_view name = "cumprod_gradient";
  static constexpr Arity arity{2};
  static Shape shape(Inputs in, const Params&) {
    normalize_axis(-1, in[1].rank());
    return agreed_shape("a gradient", in[0].shape(), "factors", in[1].shape());
  }
  static constexpr Saves saves{.inputs = InputSet::all()};
  static void gradients(Backward& backward, const Params&) {
    gradients_of_equivalent(backward, [](const Arrays& in) -> Arrays {
      // Factors from which on the upstream gradient is 0 do not count, whatever they hold.
      const NDArray x = where(isfinite(in[1]) | (cumsum(in[0] != 0, -1, {.reverse = true}) > 0), in[1], 0);
      const NDArray factors = delayed(x, 1), one_first = where(arange(x.shape()[-1]) == 0, factors, 0);
      const NDArray after = flip(apply<LinearScan>(delayed(flip(x, -1), 0), flip(in[0], -1)), -1);
      return {apply<ChainMultiply>(after, apply<LinearScan>(factors, one_first))};
    });
  }
};

struct CumProd : Definition {
  static constexpr std::string_view name = "cumprod";
  using Params = CumSum::Params;
  static DType result_type(DType dtype) { return total_type(dtype); }
  static Shape shape(Inputs in, const Params& p) { return CumSum::shape(in, p); }
  static NDArray gradient(const NDArray& g, Input<0> x, const Params& p) {
    if (x->size() == 0) return {};
    const auto turned = [&](const NDArray& a) { return p.reverse ? flip(a, -1) : a; };
    NDArray upstream = turned(moveaxis(g, p.axis, -1));
    if (p.exclusive) upstream = flip(delayed(flip(upstream, -1), 0), -1);
    return moveaxis(turned(cumprod_gradient(upstream, turned(moveaxis(x, p.axis, -1)))), -1, p.axis);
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
    if (in.size() == 1) return in[0].copy();
    const DType dtype = in[0].dtype();
    NDArray total = in_dtype(in[0], is_half(dtype) ? DType::float32 : dtype);
    for (int i = 1; i < in.size(); ++i) total = std::move(total) + in[i];
    return in_dtype(total, dtype);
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
    return apply_with<Norm2Gradient>({p.axes}, where(within, ones_like(norm), p.limit), in[0], where(within, 1, norm));
  }
};

}  // namespace

NDArray cumprod_gradient(const NDArray& g, const NDArray& x) { return apply<CumProdGradient>(g, conjugated(x)); }

}  // namespace detail::ops

using namespace detail;
using namespace detail::ops;

void detail::add_accumulation_ops(OpTable& table) {
  add_family(table, OpList<LinearScan, CumProdGradient, CumProd, MergeAdd, MergeMax, ClipByNorm>{});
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
