#include "backends/table.hpp"
#include "ndtape/ops/activations.hpp"
#include "ndtape/ops/copies.hpp"
#include "ndtape/ops/logic.hpp"
#include "ndtape/ops/rounding.hpp"
#include "ndtape/ops/trigonometry.hpp"

namespace ndtape::detail {

void add_elementwise_ops(OpTable& table) {
  using namespace ops;
  add_ops<ActivationOps, ArithmeticOps, ComparisonOps, CopyOps, LogicOps, PiecewiseOps, PowerOps, RoundingOps,
          TrigonometryOps>(table);
}

}  // namespace ndtape::detail
