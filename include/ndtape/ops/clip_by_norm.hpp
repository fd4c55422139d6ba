#pragma once

#include "ndtape/ops/applying.hpp"
#include "ndtape/ops/statistics.hpp"

namespace ndtape {

namespace detail::ops {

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

using ClipByNormOps = OpList<ClipByNorm>;

}  // namespace detail::ops

/// `x` scaled down where its `norm2` over these axes is above `limit`.
inline NDArray clip_by_norm(const NDArray& x, double limit, const Axes& axes = all()) {
  return detail::apply_with<detail::ops::ClipByNorm>({limit, axes}, x);
}

}  // namespace ndtape
