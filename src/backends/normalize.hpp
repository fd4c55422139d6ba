#pragma once

#include <cstdint>

#include "ndtape/ops/channel_normalization.hpp"

namespace ndtape::detail {

namespace reference {
/// One row in a wider type, whose range holds any square. Returns the scale.
template <class T> T normalize_row(const T* x, T* y, std::int64_t count, const NormalizeParams& p);
/// A row whose upstream gradient is 0 gets 0, whatever it holds.
template <class T>
void normalize_row_gradient(const T* g, const T* y, T scale, T* out, std::int64_t count, bool centered);
}  // namespace reference

namespace cpu {
/// `normalize_channels` for one group of channels with one cell each, by example. It gives the bits of `normalize_rows`
/// times the weight, plus the bias.
void normalize_layer(const KernelCall& call);
}  // namespace cpu

}  // namespace ndtape::detail
