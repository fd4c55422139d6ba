#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "ndtape/dispatch/interceptor.hpp"
#include "ndtape/dispatch/value_table.hpp"

namespace ndtape::detail {

/// While one lives, the thread's ops, element reads and tapes use its stand-ins in place of some arrays.
class Redirection : public Interceptor {
 public:
  Redirection() noexcept : Interceptor({.answers = true}) {
    mute();
    attach();
  }

  /// Dispatches the call again, with the stand-ins.
  std::optional<Arrays> answer(const Request& request) final {
    bool any = false;
    const auto replaced = [&](const NDArray& x) {
      NDArray other = x.defined() ? stand_in(x) : NDArray();
      any |= other.defined();
      return other.defined() ? other : x;
    };
    Arrays arrays, targets;
    std::vector<Operand> operands;
    arrays.reserve(request.operands.size());
    for (const Operand& x : request.operands)
      operands.push_back(x.array() != nullptr ? Operand(arrays.emplace_back(replaced(*x.array()))) : x);
    for (const NDArray& x : request.targets) targets.push_back(replaced(x));
    if (!any) return std::nullopt;
    return perform({request.op, operands, request.params, targets, request.assigns});
  }
};

/// Puts other memory in place of parts of storages. This is how the checker varies and widens arrays that a function
/// captures without touching them, and how a checkpointed function sees them as they were.
class Substitution final : public Redirection {
 public:
  /// `part` is a contiguous run of its storage, and `other` a contiguous array of as many elements and any dtype.
  void add(const NDArray& part, NDArray other) {
    if (!shares_storage(part, other)) stand_ins_[part] = {extent_of(raw(part)), std::move(other)};
  }

  NDArray stand_in(const NDArray& x) const override {
    const Part* part = stand_ins_.find(x);
    if (part == nullptr) return {};
    // A view of a larger array may still lead into the part.
    const Extent extent = extent_of(raw(x));
    if (raw(x).size > 0 && (extent.begin < part->extent.begin || extent.end > part->extent.end)) return {};
    Layout layout = raw(x);
    layout.offset += raw(part->other).offset - part->extent.begin;
    return restrided(part->other, std::move(layout));
  }

 private:
  struct Part {
    Extent extent;
    NDArray other;
  };

  ValueTable<Part> stand_ins_;
};

}  // namespace ndtape::detail
