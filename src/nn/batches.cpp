#include "ndtape/nn/batches.hpp"

#include <algorithm>

#include "ndtape/core/workspace.hpp"
#include "ndtape/ops/random.hpp"

namespace ndtape::nn {

using detail::fail;
using std::int64_t;

namespace {

std::uint64_t version_of(const NDArray& x) { return detail::storage(x).version.load(std::memory_order_relaxed); }

}  // namespace

Batches::Batches(std::vector<NDArray> arrays, const BatchOptions& options)
    : arrays_(std::move(arrays)), options_(options) {
  if (options.size < 1) fail("Batches", "size is {}, and must be 1 or more", options.size);
  if (arrays_.empty()) fail("Batches", "there is no array");
  for (const NDArray& x : arrays_) {
    detail::require_data("Batches", x);
    if (x.rank() == 0 || x.shape()[0] != arrays_[0].shape()[0])
      fail("Batches", "arrays of {} and {} do not share a first axis", arrays_[0].shape(), x.shape());
  }
  const int64_t examples = arrays_[0].shape()[0];
  size_ = examples / options.size + (options.drop_last || examples % options.size == 0 ? 0 : 1);
  if (size_ == 0) fail("Batches", "{} examples make no batch of {}", examples, options.size);
  const OutsideWorkspaces outside;
  seed_ = options.shuffle ? random::integers(0, INT64_MAX, {}) : zeros({}, DType::int64);
  position_ = zeros({}, DType::int64);
}

int64_t Batches::position() const { return std::max<int64_t>(position_.item<int64_t>(), 0); }

Batches::Iterator Batches::begin() {
  if (loop_version_ == version_of(position_)) position_ += (size_ - position() % size_) % size_;
  loop_version_ = version_of(position_);
  return {*this, size_ - position() % size_};
}

std::vector<NDArray> Batches::next() {
  const int64_t examples = arrays_[0].shape()[0], first = position() % size_ * options_.size;
  const std::uint64_t seed = seed_.item<std::uint64_t>() + static_cast<std::uint64_t>(position() / size_);
  if (!order_.defined() || seed != order_seed_) {
    const OutsideWorkspaces outside;
    order_ = options_.shuffle ? random::Generator(seed).permutation(examples) : arange(examples);
    order_seed_ = seed;
  }
  const NDArray rows = order_(range(first, first + std::min(options_.size, examples - first)));
  std::vector<NDArray> batch;
  for (const NDArray& x : arrays_) batch.push_back(take(x, rows, 0));
  const bool loop_goes_on = loop_version_ == version_of(position_) && (position() + 1) % size_ != 0;
  position_ += 1;
  loop_version_ = loop_goes_on ? std::optional(version_of(position_)) : std::nullopt;
  return batch;
}

}  // namespace ndtape::nn
