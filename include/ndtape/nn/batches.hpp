#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <iterator>
#include <optional>
#include <vector>

#include "ndtape/core/named_arrays.hpp"
#include "ndtape/core/workspace.hpp"
#include "ndtape/ops/ops.hpp"

namespace ndtape::nn {

struct BatchOptions {
  std::int64_t size = 32;
  /// Whether each epoch has a random order of its own.
  bool shuffle = true;
  /// Whether a last batch that is short is left out.
  bool drop_last = false;
};

/// Cuts arrays of examples into batches along their first axis, with a copy from each, or asks a function for them.
class Batches {
 public:
  class Iterator {
   public:
    const std::vector<NDArray>& operator*() const noexcept { return batch_; }
    Iterator& operator++() {
      if (--left_ > 0) batch_ = source_->next();
      return *this;
    }
    bool operator==(std::default_sentinel_t) const noexcept { return left_ == 0; }

   private:
    friend Batches;
    Iterator(Batches& source, std::int64_t left) : source_(&source), left_(left), batch_(source.next()) {}
    Batches* source_;
    std::int64_t left_;
    std::vector<NDArray> batch_;
  };

  /// Gives the arrays of one batch from the int64 numbers of its examples.
  using Loader = std::function<std::vector<NDArray>(const NDArray& examples)>;

  /// The orders follow from one number that it draws from the default generator now.
  explicit Batches(const std::vector<NDArray>& arrays, const BatchOptions& options = {})
      : Batches(
            count_of(arrays),
            [arrays](const NDArray& rows) {
              std::vector<NDArray> batch;
              for (const NDArray& x : arrays) batch.push_back(take(x, rows, 0));
              return batch;
            },
            options) {}

  /// For so many examples that need not be in memory. If `load` throws, the same batch is asked for next time.
  Batches(std::int64_t examples, Loader load, const BatchOptions& options = {})
      : load_(std::move(load)), options_(options), examples_(examples) {
    if (options.size < 1) detail::fail("Batches", "size is {}, and must be 1 or more", options.size);
    if (!load_) detail::fail("Batches", "the function is empty");
    size_ = examples / options.size + (options.drop_last || examples % options.size == 0 ? 0 : 1);
    if (examples < 0 || size_ == 0) detail::fail("Batches", "{} examples make no batch of {}", examples, options.size);
    const OutsideWorkspaces outside;
    seed_ = options.shuffle ? random::integers(0, INT64_MAX, {}) : zeros({}, DType::int64);
    position_ = zeros({}, DType::int64);
  }

  Batches(Batches&&) = default;
  Batches& operator=(Batches&&) = default;

  /// The batches in an epoch.
  std::int64_t size() const noexcept { return size_; }
  /// How many batches it has given, or skipped after a `break`, over all epochs.
  std::int64_t position() const { return std::max<std::int64_t>(position_.item<std::int64_t>(), 0); }
  /// The next batch. After an epoch's last comes the first of the next.
  std::vector<NDArray> next() {
    const std::int64_t examples = examples_, first = position() % size_ * options_.size;
    const std::uint64_t seed = seed_.item<std::uint64_t>() + static_cast<std::uint64_t>(position() / size_);
    if (!order_.defined() || seed != order_seed_) {
      const OutsideWorkspaces outside;
      order_ = options_.shuffle ? random::Generator(seed).permutation(examples) : arange(examples);
      order_seed_ = seed;
    }
    const NDArray rows = order_(range(first, first + std::min(options_.size, examples - first)));
    std::vector<NDArray> batch = load_(rows.copy());
    const bool loop_goes_on = loop_version_ == position_version() && (position() + 1) % size_ != 0;
    position_ += 1;
    loop_version_ = loop_goes_on ? std::optional(position_version()) : std::nullopt;
    return batch;
  }

  /// A loop over it goes through the rest of the present epoch, such as one that a checkpoint has brought back. After a
  /// loop that was left early it goes through the whole of the next.
  Iterator begin() {
    if (loop_version_ == position_version()) position_ += (size_ - position() % size_) % size_;
    loop_version_ = position_version();
    return {*this, size_ - position() % size_};
  }

  std::default_sentinel_t end() const noexcept { return {}; }

  /// Its own arrays, for a checkpoint.
  NamedArrays state() const { return {{"seed", seed_}, {"position", position_}}; }

 private:
  std::uint64_t position_version() const { return detail::storage(position_).version.load(std::memory_order_relaxed); }

  static std::int64_t count_of(const std::vector<NDArray>& arrays) {
    if (arrays.empty()) detail::fail("Batches", "there is no array");
    for (const NDArray& x : arrays) {
      detail::require_data("Batches", x);
      if (x.rank() == 0 || x.shape()[0] != arrays[0].shape()[0])
        detail::fail("Batches", "arrays of {} and {} do not share a first axis", arrays[0].shape(), x.shape());
    }
    return arrays[0].shape()[0];
  }

  Loader load_;
  BatchOptions options_;
  std::int64_t examples_, size_;
  NDArray seed_, position_;
  /// While a loop's epoch is unfinished, the version of `position_` that it left. Loading a checkpoint makes another.
  std::optional<std::uint64_t> loop_version_;
  /// The last order, and the seed that gave it.
  NDArray order_;
  std::uint64_t order_seed_ = 0;
};

}  // namespace ndtape::nn
