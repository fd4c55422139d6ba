#include "ndtape/ops/copies.hpp"
#include "ndtape/ops/logic.hpp"
#include "ndtape/ops/piecewise.hpp"

namespace ndtape {

NDArray clip(Operand x, const std::optional<Operand>& min, const std::optional<Operand>& max) {
  using detail::Internals;
  const auto is_array = [](const std::optional<Operand>& bound) { return bound && bound->array() != nullptr; };
  if (!is_array(min) && !is_array(max)) {
    const auto number = [](const std::optional<Operand>& bound) {
      return bound ? std::optional(Internals::scalar(*bound)) : none;
    };
    return detail::apply_with<detail::ops::Clip>({number(min), number(max)}, std::move(x));
  }
  return detail::on_behalf_of("clip", [&] {
    NDArray y = min ? where((x < *min) | isnan(*min), *min, x) : positive(x);
    if (max) y = where((y > *max) | isnan(*max), *max, y);
    if (!Internals::is_destination(x)) return y;
    const Operand result[] = {y};
    detail::dispatch_into(detail::op_of<detail::ops::Copy>(), {x.array(), 1}, result, &detail::OwnedParams::nothing);
    return *x.array();
  });
}

}  // namespace ndtape
