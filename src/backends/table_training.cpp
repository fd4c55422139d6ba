#include "backends/table.hpp"
#include "ndtape/ops/classification_losses.hpp"
#include "ndtape/ops/clip_by_norm.hpp"
#include "ndtape/ops/normalization.hpp"
#include "ndtape/ops/regression_losses.hpp"
#include "ndtape/ops/sequences.hpp"
#include "ndtape/ops/softmax_loss.hpp"

namespace ndtape::detail {

void add_training_ops(OpTable& table) {
  using namespace ops;
  add_ops<ClassificationLossOps, ClipByNormOps, ChannelNormalizationOps, NormalizationOps, RegressionLossOps,
          SequenceOps, SoftmaxLossOps>(table);
}

}  // namespace ndtape::detail
