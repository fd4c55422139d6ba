#pragma once

// What the attention of ONNX and that of ONNX Runtime share. Arrays are [batch, heads, positions, features].

#include <limits>

#include "exchange/onnx/mappings.hpp"

namespace ndtape::detail::importing::onnx {

inline constexpr double unseen = -std::numeric_limits<double>::infinity();

/// An array of three axes has its heads side by side.
NDArray by_heads(const NDArray& x, int64_t heads);
/// Keys or values with each of their heads repeated for the queries' heads that share it.
NDArray for_each_head(const NDArray& x, int64_t heads);
/// The softmax of `scores` times `values`, in which an unseen value counts for nothing even if it is NaN.
NDArray weighted_by(const NDArray& scores, const NDArray& values);
/// `x` with its first `width` features turned in pairs, by angles that broadcast to half of those.
NDArray rotated(const NDArray& x, const NDArray& cosines, const NDArray& sines, int64_t width, bool interleaved);

}  // namespace ndtape::detail::importing::onnx
