#pragma once

#include <cstdint>
#include <iterator>
#include <optional>
#include <vector>

#include "ndtape/core/named_arrays.hpp"

namespace ndtape::nn {

struct BatchOptions {
  std::int64_t size = 32;
  /// Whether each epoch has a random order of its own.
  bool shuffle = true;
  /// Whether a last batch that is short is left out.
  bool drop_last = false;
};

/// Cuts arrays of examples into batches along their first axis. A batch has a copy from each array.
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

  /// The orders follow from one number that it draws from the default generator now.
  explicit Batches(std::vector<NDArray> arrays, const BatchOptions& options = {});
  Batches(Batches&&) = default;
  Batches& operator=(Batches&&) = default;

  /// The batches in an epoch.
  std::int64_t size() const noexcept { return size_; }
  /// How many batches it has given, or skipped after a `break`, over all epochs.
  std::int64_t position() const;
  /// The next batch. After an epoch's last comes the first of the next.
  std::vector<NDArray> next();

  /// A loop over it goes through the rest of the present epoch, such as one that a checkpoint has brought back. After a
  /// loop that was left early it goes through the whole of the next.
  Iterator begin();
  std::default_sentinel_t end() const noexcept { return {}; }

  /// Its own arrays, for a checkpoint.
  NamedArrays state() const { return {{"seed", seed_}, {"position", position_}}; }

 private:
  std::vector<NDArray> arrays_;
  BatchOptions options_;
  std::int64_t size_;
  NDArray seed_, position_;
  /// While a loop's epoch is unfinished, the version of `position_` that it left. Loading a checkpoint makes another.
  std::optional<std::uint64_t> loop_version_;
  /// The last order, and the seed that gave it.
  NDArray order_;
  std::uint64_t order_seed_ = 0;
};

}  // namespace ndtape::nn
