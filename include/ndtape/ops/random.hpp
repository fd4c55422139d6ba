#pragma once

// Each draw is a pure op of a generator's state, two uint64: the seed and the number of draws so far. Element i of a
// draw depends on those and on i alone, so threads and SIMD widths cannot change it.

#include <cmath>
#include <cstdint>
#include <optional>
#include <utility>

#include "ndtape/ops/creation.hpp"
#include "ndtape/ops/gather.hpp"

namespace ndtape {
namespace random {

struct UniformOptions {
  double low = 0;
  double high = 1;
  DType dtype = DType::float32;
};

struct NormalOptions {
  double mean = 0;
  double stddev = 1;
  DType dtype = DType::float32;
};

}  // namespace random

namespace detail::ops {

struct Draw : Definition {
  static constexpr InputSet promoted{};
  static constexpr bool flat = true;
  static constexpr Traits traits{.random = true};

  static const Shape& drawn_shape(Inputs in, const Shape& shape) {
    if (in[0].dtype() != DType::uint64 || !shapes_agree(in[0].shape(), {2})) {
      refuse("a generator's state is two uint64, not {} {}", in[0].dtype(), in[0].shape());
    }
    return checked_shape(shape);
  }
};

struct RandomUniform : Draw {
  static constexpr std::string_view name = "random_uniform";
  static constexpr Kinds accepts = floats;
  struct Params : random::UniformOptions {
    Shape shape;
    void fields(Fields& field) {
      field.required("shape", shape);
      field("low", low);
      field("high", high);
      field("dtype", dtype);
    }
  };
  static DType compute_type(DType, const Params& p) { return p.dtype; }
  static Shape shape(Inputs in, const Params& p) {
    if (!(p.low <= p.high) || !std::isfinite(p.high - p.low)) refuse("[{}, {}) is not a finite range", p.low, p.high);
    const double largest = p.dtype == DType::float16    ? 0x1.ffcp15
                           : p.dtype == DType::bfloat16 ? 0x1.fep127
                                                        : 0x1.fffffep127;
    if (p.dtype != DType::float64 && (p.low < -largest || p.high > largest)) {
      refuse("[{}, {}) does not fit {}", p.low, p.high, p.dtype);
    }
    return drawn_shape(in, p.shape);
  }
};

struct RandomNormal : Draw {
  static constexpr std::string_view name = "random_normal";
  static constexpr Kinds accepts = inexact_kinds;
  struct Params : random::NormalOptions {
    Shape shape;
    void fields(Fields& field) {
      field.required("shape", shape);
      field("mean", mean);
      field("stddev", stddev);
      field("dtype", dtype);
    }
  };
  static DType compute_type(DType, const Params& p) { return p.dtype; }
  static Shape shape(Inputs in, const Params& p) {
    if (!(p.stddev >= 0)) refuse("stddev is {}, and must be 0 or more", p.stddev);
    return drawn_shape(in, p.shape);
  }
};

struct RandomIntegers : Draw {
  static constexpr std::string_view name = "random_integers";
  static constexpr Kinds accepts = integers;
  struct Params {
    std::int64_t low = 0;
    std::int64_t high = 0;
    Shape shape;
    DType dtype = DType::int64;
    void fields(Fields& field) {
      field("low", low);
      field.required("high", high);
      field.required("shape", shape);
      field("dtype", dtype);
    }
  };
  static DType compute_type(DType, const Params& p) { return p.dtype; }
  static Shape shape(Inputs in, const Params& p) {
    if (p.low >= p.high) refuse("[{}, {}) holds no integer", p.low, p.high);
    if (!fits(p.low, p.dtype) || !fits(p.high - 1, p.dtype)) refuse("[{}, {}) does not fit {}", p.low, p.high, p.dtype);
    return drawn_shape(in, p.shape);
  }
};

struct RandomBernoulli : Draw {
  static constexpr std::string_view name = "random_bernoulli";
  static constexpr Kinds accepts = ordered_kinds;
  struct Params {
    double probability = 0.5;
    Shape shape;
    DType dtype = DType::boolean;
    void fields(Fields& field) {
      field("probability", probability);
      field.required("shape", shape);
      field("dtype", dtype);
    }
  };
  static DType compute_type(DType, const Params& p) { return p.dtype; }
  static Shape shape(Inputs in, const Params& p) {
    if (!(p.probability >= 0 && p.probability <= 1)) refuse("the probability {} is not from 0 to 1", p.probability);
    return drawn_shape(in, p.shape);
  }
};

struct RandomPermutation : Draw {
  static constexpr std::string_view name = "random_permutation";
  struct Params {
    std::int64_t count = 0;
    void fields(Fields& field) { field.required("count", count); }
  };
  static DType compute_type(DType, const Params&) { return DType::int64; }
  static Shape shape(Inputs in, const Params& p) { return drawn_shape(in, {p.count}); }
};

using RandomOps = OpList<RandomUniform, RandomNormal, RandomIntegers, RandomBernoulli, RandomPermutation>;

/// The state for one draw from the default generator. Beside a graph's variable, it is drawn afresh at each run.
NDArray draw_state_beside(std::span<const NDArray> arrays);

}  // namespace detail::ops

namespace random {

/// A stream of random numbers. Threads may share one, and a copy goes on from the same point on its own.
class Generator {
 public:
  explicit Generator(std::uint64_t seed = 0);
  Generator(const Generator& other);
  Generator& operator=(const Generator& other) {
    if (this != &other) set_state(other.state());
    return *this;
  }

  /// Starts the stream of this seed afresh.
  void seed(std::uint64_t seed);
  /// A copy of the state, for `set_state` to return to.
  NDArray state() const;
  void set_state(const NDArray& state);

  /// Uniform in [low, high), by default [0, 1).
  NDArray uniform(const Shape& shape, const UniformOptions& options = {}) {
    return draw<detail::ops::RandomUniform>({options, shape});
  }
  NDArray uniform(const Shape& shape, DType dtype) { return uniform(shape, {.dtype = dtype}); }

  /// Normally distributed. The two parts of a complex number share the variance evenly.
  NDArray normal(const Shape& shape, const NormalOptions& options = {}) {
    return draw<detail::ops::RandomNormal>({options, shape});
  }
  NDArray normal(const Shape& shape, DType dtype) { return normal(shape, {.dtype = dtype}); }

  /// Integers from `low` up to but without `high`.
  NDArray integers(std::int64_t low, std::int64_t high, const Shape& shape, DType dtype = DType::int64) {
    return draw<detail::ops::RandomIntegers>({low, high, shape, dtype});
  }

  /// 1 with this probability and otherwise 0.
  NDArray bernoulli(double probability, const Shape& shape, DType dtype = DType::boolean) {
    return draw<detail::ops::RandomBernoulli>({probability, shape, dtype});
  }

  /// Gamma draws of scale 1, and beta draws. The parameters broadcast to the shape, and the draws are differentiated by
  /// them. The dtype is by default theirs, or float32 for numbers.
  NDArray gamma(Operand a, const Shape& shape, std::optional<DType> dtype = none);
  NDArray beta(Operand a, Operand b, const Shape& shape, std::optional<DType> dtype = none);

  /// Counts of events at this mean rate, which broadcasts to the shape.
  NDArray poisson(Operand rate, const Shape& shape, DType dtype = DType::int64);

  /// The integers below `count` in a random order.
  NDArray permutation(std::int64_t count) { return draw<detail::ops::RandomPermutation>({count}); }
  /// A copy of `x` shuffled along its first axis.
  NDArray permutation(const NDArray& x) {
    return detail::on_behalf_of("permutation", [&] {
      if (detail::static_shape(x)[0] != detail::unknown_size) return take(x, permutation(x.shape()[0]), 0);
      detail::refuse(
          "the first size of {} is free, and a draw needs a fixed size; shuffle before feeding, or take() by "
          "shape_of(x)",
          detail::static_shape(x));
    });
  }

 private:
  /// The state for one draw, which is then used up.
  friend NDArray next_state(Generator& generator);
  template <class Def> NDArray draw(const typename Def::Params& params) {
    return detail::apply_with<Def>(params, next_state(*this));
  }

  NDArray state_;
};

/// The generator behind the functions below. It starts with seed 0.
Generator& default_generator();

/// These are `Generator`'s functions on the default generator.
inline void seed(std::uint64_t seed) { default_generator().seed(seed); }
inline NDArray uniform(const Shape& shape, const UniformOptions& options = {}) {
  return default_generator().uniform(shape, options);
}
inline NDArray uniform(const Shape& shape, DType dtype) { return default_generator().uniform(shape, dtype); }
inline NDArray normal(const Shape& shape, const NormalOptions& options = {}) {
  return default_generator().normal(shape, options);
}
inline NDArray normal(const Shape& shape, DType dtype) { return default_generator().normal(shape, dtype); }
inline NDArray integers(std::int64_t low, std::int64_t high, const Shape& shape, DType dtype = DType::int64) {
  return default_generator().integers(low, high, shape, dtype);
}
inline NDArray bernoulli(double probability, const Shape& shape, DType dtype = DType::boolean) {
  return default_generator().bernoulli(probability, shape, dtype);
}
inline NDArray gamma(Operand a, const Shape& shape, std::optional<DType> dtype = none) {
  return default_generator().gamma(std::move(a), shape, dtype);
}
inline NDArray beta(Operand a, Operand b, const Shape& shape, std::optional<DType> dtype = none) {
  return default_generator().beta(std::move(a), std::move(b), shape, dtype);
}
inline NDArray poisson(Operand rate, const Shape& shape, DType dtype = DType::int64) {
  return default_generator().poisson(std::move(rate), shape, dtype);
}
inline NDArray permutation(std::int64_t count) { return default_generator().permutation(count); }
inline NDArray permutation(const NDArray& x) { return default_generator().permutation(x); }

}  // namespace random
}  // namespace ndtape
