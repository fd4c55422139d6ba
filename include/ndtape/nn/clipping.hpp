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
  /// Whether an optimiser leaves out a step in which any gradient holds NaN or infinity, as if it had not been asked
  /// for.
  bool skip_nonfinite = false;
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

/// The norm of finite gradients may be beyond their dtype. After this exact scaling it is not.
inline constexpr double norm_shrink = 0x1p-16;

/// The gradients and their joint norm, as a float64, each times `norm_shrink`.
struct ShrunkGradients {
  explicit ShrunkGradients(std::span<const NDArray> gradients) {
    each.reserve(gradients.size());
    for (const NDArray& g : gradients) {
      each.push_back(ops::in_dtype(g, working_type(g)) * norm_shrink);
      norm = hypot(std::move(norm), norm2(each.back()).astype(DType::float64));
    }
  }

  PoolVector<NDArray> each;
  NDArray norm = scalar(0.0);
};

/// Gives the shrunk norm from before any clipping, where the options name a norm or skip steps.
inline NDArray clip_in_list(std::span<NDArray> gradients, const optim::ClipOptions& options) {
  std::optional<ShrunkGradients> small;
  if (options.norm || options.skip_nonfinite) small.emplace(gradients);
  NDArray before = small ? small->norm : NDArray();
  for (NDArray& g : options.value ? gradients : std::span<NDArray>()) {
    const auto limited = [&](const NDArray& x) { return clip(x, -*options.value, *options.value); };
    g = is_complex(g.dtype()) ? complex(limited(real(g)), limited(imag(g))) : limited(g);
  }
  if (!small || !options.norm || std::isinf(*options.norm)) return before;
  if (options.value) small.emplace(gradients);
  const NDArray factor = *options.norm / maximum(small->norm, *options.norm * norm_shrink);
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    const DType dtype = gradients[i].dtype(), wide = small->each[i].dtype();
    gradients[i] = std::move(small->each[i]) * factor.astype(real_dtype(wide));
    if (is_half(dtype)) gradients[i] = gradients[i].astype(dtype);
  }
  return before;
}

}  // namespace ndtape::detail

namespace ndtape::optim {

/// The joint `norm2` of the gradients, as a float64.
inline NDArray gradient_norm(const std::vector<NDArray>& gradients) {
  return detail::on_behalf_of("gradient_norm",
                              [&] { return detail::ShrunkGradients(gradients).norm / detail::norm_shrink; });
}

/// The gradients, clipped.
inline std::vector<NDArray> clip_gradients(std::vector<NDArray> gradients, const ClipOptions& options) {
  detail::check_clipping("clip_gradients", options);
  if (options.skip_nonfinite) detail::fail("clip_gradients", "only an optimiser can skip a step; see set_clipping()");
  detail::on_behalf_of("clip_gradients", [&] { detail::clip_in_list(gradients, options); });
  return gradients;
}

}  // namespace ndtape::optim
