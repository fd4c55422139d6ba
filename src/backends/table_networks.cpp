#include "backends/table.hpp"
#include "ndtape/ops/attention.hpp"
#include "ndtape/ops/convolution.hpp"
#include "ndtape/ops/dropout.hpp"
#include "ndtape/ops/embedding.hpp"
#include "ndtape/ops/network_activations.hpp"
#include "ndtape/ops/pooling.hpp"
#include "ndtape/ops/quantized.hpp"
#include "ndtape/ops/resizing.hpp"

namespace ndtape::detail {

void add_network_ops(OpTable& table) {
  using namespace ops;
  add_ops<AttentionOps, ConvolutionOps, DropoutOps, EmbeddingOps, NetworkActivationOps, PoolingOps, QuantizedOps,
          ResamplingOps, ResizingOps>(table);
}

}  // namespace ndtape::detail
