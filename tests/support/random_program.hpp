#pragma once

// Random chains of ops, views and writes in place.

#include <cstdint>
#include <utility>
#include <vector>

#include "ndtape/minimal.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {

/// A smooth function of two [3, 4] arrays that depends on the seed alone.
class RandomProgram {
 public:
  RandomProgram(std::uint64_t seed, std::vector<NDArray> inputs) : state_(seed * 2 + 1), pool_(std::move(inputs)) {
    pool_.push_back(sin(counting({3, 4})));
  }

  NDArray run() {
    for (int step = 0; step < 14; ++step) {
      const int kind = below(10);
      kind < 3 ? pool_.push_back(view(pick())) : kind < 6 ? pool_.push_back(compute(pick())) : write(pick());
    }
    std::vector<NDArray> all;
    for (const NDArray& x : pool_) all.push_back(flatten(x));
    return concat(all);
  }

 private:
  int below(std::int64_t limit) {
    state_ = state_ * 6364136223846793005 + 1442695040888963407;
    return static_cast<int>((state_ >> 33) % static_cast<std::uint64_t>(limit));
  }

  NDArray pick() { return pool_[below(std::ssize(pool_))]; }

  /// A view of some array, often one that overlaps `x`, which broadcasts to `x`.
  NDArray partner(const NDArray& x) {
    if (below(3) == 0) return flip(x);
    const NDArray other = flatten(pick());
    if (other.size() >= x.size() && below(2) == 0)
      return reshape(other(range(other.size() - x.size(), none)), x.shape());
    return x.rank() > 0 && other.size() >= x.shape()[-1] ? other(range(0, x.shape()[-1])) : other(below(other.size()));
  }

  NDArray view(const NDArray& x) {
    if (x.rank() == 0) return broadcast_to(x, {2, 2});
    switch (below(7)) {
      case 0:
        return transpose(x);
      case 1:
        return flip(x, below(x.rank()));
      case 2:
        return x(below(x.shape()[0]));
      case 3:
        return x(ellipsis, range(below(x.shape()[-1]), none, 1 + below(2)));
      case 4:
        return reshape(x, {x.size() % 2 == 0 ? 2 : 1, -1});
      case 5:
        return x.rank() > 1 ? diagonal(x) : x(all(), newaxis);
      default:
        return x.size() < 8 ? broadcast_to(x, detail::joined({2}, x.shape())) : x;
    }
  }

  NDArray compute(const NDArray& x) {
    switch (below(7)) {
      case 0:
        return tanh(x);
      case 1:
        return sin(x * partner(x));
      case 2:
        return x - partner(x);
      case 3:
        return x / (square(partner(x)) + 1);
      case 4:
        return x.rank() > 0 ? softmax(x) : exp(-square(x));
      case 5:
        return x.rank() > 0 ? mean(x, below(x.rank())) : x.copy();
      default:
        return x.rank() == 2 ? sin(matmul(x, transpose(x))) : x.copy(Order::f);
    }
  }

  void write(const NDArray& x) {
    if (detail::is_broadcast(detail::raw(x))) return;
    switch (below(7)) {
      case 0:
        return (void)x.assign(partner(x));
      case 1:
        return (void)(x += partner(x));
      case 2:
        return (void)(x *= cos(partner(x)));
      case 3:
        return (void)tanh(in_place(x));
      case 4:
        return (void)x(ellipsis).assign(0.5);
      case 5:
        return (void)tanh(in_place(x *= partner(x)));
      default:
        if (x.rank() > 0) x(array({0, -1, 0})) -= partner(x(0));
    }
  }

  std::uint64_t state_;
  std::vector<NDArray> pool_;
};

}  // namespace ndtape::test
