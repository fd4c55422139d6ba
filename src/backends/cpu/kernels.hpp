#pragma once

#include "runtime/registry.hpp"

namespace ndtape::detail::cpu {

void add_elementwise(const OpTable& table);
void add_matmul(const OpTable& table);
void add_integer_matmul(const OpTable& table);
void add_mean_square(const OpTable& table);
void add_reductions(const OpTable& table);
void add_integer_reductions(const OpTable& table);
void add_scans(const OpTable& table);
void add_indexing(const OpTable& table);
void add_sorting(const OpTable& table);
void add_random(const OpTable& table);
void add_resampling(const OpTable& table);
void add_fourier(const OpTable& table);
void add_small_matrices(const OpTable& table);
void add_convolution(const OpTable& table);
void add_pooling(const OpTable& table);
void add_normalize(const OpTable& table);
void add_channel_normalization(const OpTable& table);
void add_attention(const OpTable& table);
void add_softmax_loss(const OpTable& table);

}  // namespace ndtape::detail::cpu
