#pragma once

#include <span>

#include "autodiff/gradient_store.hpp"

namespace ndtape::detail {

/// One walk over a recording, from its last entry to its first.
class BackwardPass final : private Backward {
 public:
  /// Every source is tracked. With `consume`, saved arrays are freed as the walk passes them.
  BackwardPass(Recording& recording, std::span<const NDArray> sources, std::span<const NDArray> targets, bool consume);

  /// `upstream` has an array of each target's shape and dtype.
  void run(std::span<const NDArray> upstream, std::span<NDArray> gradients);

 private:
  struct Request {
    Use use;
    std::int32_t made_by;
    std::size_t position;
  };

  static PoolVector<Request> requests_for(Recording& recording, std::span<const NDArray> sources);
  static PoolVector<Use> uses_of(Recording& recording, std::span<const NDArray> targets);

  void mark_needed();
  void step(Entry& entry);
  void run_rule(const Entry& entry);
  const NDArray& saved_value(const Use& use, std::string_view what, int index) const;

  int num_inputs() const override { return entry_->inputs; }
  int num_outputs() const override { return entry_->outputs; }
  int num_intermediates() const override { return entry_->intermediates; }
  bool needs(int input) const override { return needed_[entry_->first_use + input] != 0; }
  const NDArray& input(int index) const override { return saved_value(entry_uses_[index], "input", index); }
  const NDArray& output(int index) const override {
    return saved_value(entry_uses_[entry_->inputs + index], "output", index);
  }
  Layout layout(int input) const override { return recording_.layouts.get(entry_uses_[input].layout); }
  const NDArray& upstream(int output) const override { return upstream_[output]; }
  void add(int input, NDArray gradient) override;

  Recording& recording_;
  bool consume_;
  PoolVector<Request> requests_;
  PoolVector<Use> targets_;
  GradientStore store_;
  /// For each use, whether its array depends on a source.
  PoolVector<char> needed_;

  const Entry* entry_ = nullptr;
  const Use* entry_uses_ = nullptr;
  const NDArray* upstream_ = nullptr;
};

}  // namespace ndtape::detail
