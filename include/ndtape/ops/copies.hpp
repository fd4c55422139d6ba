#pragma once

#include "ndtape/dispatch/dispatch.hpp"

namespace ndtape {
namespace detail::ops {

/// Also what `assign` runs, into its target.
struct Copy : Elementwise<1, all_kinds> {
  static constexpr std::string_view name = "copy";
  static constexpr Traits traits{.moves_elements = true};
  static NDArray gradient(const NDArray& g) { return g; }
};

struct AsType : Elementwise<1, all_kinds> {
  static constexpr std::string_view name = "astype";
  static constexpr Traits traits{.moves_elements = true};
  struct Params {
    DType dtype = DType::float32;
    void fields(Fields& field) { field.required("dtype", dtype); }
  };
  static DType result_type(DType, const Params& p) { return p.dtype; }
  static void validate(Inputs in, const Params& p) {
    if (is_complex(in[0].dtype()) && !is_complex(p.dtype) && p.dtype != DType::boolean) {
      refuse("{} to {} would drop the imaginary part; take real() or abs() first", in[0].dtype(), p.dtype);
    }
  }
  static NDArray gradient(const NDArray& g) { return g; }
};

struct StopGradient : StepFunction<1, all_kinds> {
  static constexpr std::string_view name = "stop_gradient";
  static constexpr Traits traits{.stops_gradient = true};
};

using CopyOps = OpList<Copy, AsType, StopGradient>;

/// `x` itself if it has this dtype, and otherwise a copy that has.
inline NDArray in_dtype(const NDArray& x, DType dtype) { return x.dtype() == dtype ? x : x.astype(dtype); }

}  // namespace detail::ops

/// A copy of `x` in another dtype.
inline NDArray astype(const NDArray& x, DType dtype) { return x.astype(dtype); }

/// A copy of `x` that every tape takes for a constant.
inline NDArray stop_gradient(const NDArray& x) { return detail::apply<detail::ops::StopGradient>(x); }

}  // namespace ndtape
