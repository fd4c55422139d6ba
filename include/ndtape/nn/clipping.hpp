#pragma once

#include <cmath>
#include <optional>
#include <span>
#include <vector>

#include "ndtape/core/from_values.hpp"
#include "ndtape/ops/ops.hpp"

namespace ndtape::optim {

struct ClipOptions {
  /// Limits each entry to [-value, value].
  std::optional<double> value = {};
  /// Then scales all the gradients down together, so that their joint `norm2` is at most this.
  std::optional<double> norm = {};
};

}  // namespace ndtape::optim

namespace ndtape::detail {

/// Half types would lose small updates.
inline DType working_type(const NDArray& parameter) {
  return is_half(parameter.dtype()) ? DType::float32 : parameter.dtype();
}

inline void check_clipping(std::string_view caller, const optim::ClipOptions& options) {
  for (const auto& [limit, name] : {std::pair{options.value, "value"}, {options.norm, "norm"}}) {
    if (limit && !(*limit > 0)) fail(caller, "the clipping {} is {}, and must be above 0", name, *limit);
  }
}

inline void clip_in_list(std::span<NDArray> gradients, const optim::ClipOptions& options) {
  for (NDArray& g : options.value ? gradients : std::span<NDArray>()) {
    const auto limited = [&](const NDArray& x) { return clip(x, -*options.value, *options.value); };
    g = is_complex(g.dtype()) ? complex(limited(real(g)), limited(imag(g))) : limited(g);
  }
  if (!options.norm || std::isinf(*options.norm)) return;
  // The norm of finite gradients may be beyond their dtype. After this exact scaling it is not.
  constexpr double shrink = 0x1p-16;
  NDArray norm = scalar(0.0);
  PoolVector<NDArray> small;
  small.reserve(gradients.size());
  for (const NDArray& g : gradients) {
    small.push_back(ops::in_dtype(g, working_type(g)) * shrink);
    norm = hypot(std::move(norm), norm2(small.back()).astype(DType::float64));
  }
  const NDArray factor = *options.norm / maximum(std::move(norm), *options.norm * shrink);
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    const DType dtype = gradients[i].dtype(), wide = small[i].dtype();
    gradients[i] = std::move(small[i]) * factor.astype(real_dtype(wide));
    if (is_half(dtype)) gradients[i] = gradients[i].astype(dtype);
  }
}

}  // namespace ndtape::detail

namespace ndtape::optim {

/// The gradients, clipped.
inline std::vector<NDArray> clip_gradients(std::vector<NDArray> gradients, const ClipOptions& options) {
  detail::check_clipping("clip_gradients", options);
  detail::on_behalf_of("clip_gradients", [&] { detail::clip_in_list(gradients, options); });
  return gradients;
}

}  // namespace ndtape::optim
