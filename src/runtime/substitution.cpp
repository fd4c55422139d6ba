#include "ndtape/dispatch/substitution.hpp"

#include <utility>

namespace ndtape::detail {

constinit thread_local const Substitution* substitution = nullptr;

Substitution::Substitution() noexcept : outer_(std::exchange(substitution, this)) {}

Substitution::~Substitution() { substitution = outer_; }

void Substitution::add(const NDArray& original, NDArray stand_in) {
  stand_ins_[&storage(original)] = std::move(stand_in);
}

void Substitution::add_variable(const NDArray& original, NDArray variable) {
  variables_.try_emplace(&storage(original), raw(original), std::move(variable));
}

NDArray Substitution::operator()(const NDArray& x) const {
  if (!x.defined()) return x;
  if (const auto found = stand_ins_.find(&storage(x)); found != stand_ins_.end())
    return restrided(found->second, raw(x));
  if (const auto found = variables_.find(&storage(x)); found != variables_.end()) {
    if (found->second.first != raw(x)) refuse("in a graph, a layer must take views of its parameters within forward()");
    return found->second.second;
  }
  return outer_ != nullptr ? (*outer_)(x) : x;
}

SubstitutedOperands::SubstitutedOperands(std::span<const Operand> given) {
  arrays_.reserve(given.size());
  operands_.reserve(given.size());
  for (const Operand& operand : given) {
    if (operand.array() == nullptr) {
      operands_.push_back(operand);
      continue;
    }
    const NDArray& array = arrays_.emplace_back(substituted(*operand.array()));
    operands_.push_back(Internals::is_destination(operand) ? in_place(array) : Operand(array));
  }
}

NDArray whole_storage(const NDArray& x) {
  return restrided(x, {{static_cast<std::int64_t>(storage(x).bytes) / item_size(x.dtype())}, {1}, 0});
}

}  // namespace ndtape::detail
