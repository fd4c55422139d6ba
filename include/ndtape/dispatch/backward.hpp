#pragma once

// A gradient rule says by its parameter types what it needs, and the tape saves only that. The first parameter is the
// upstream gradient; the others are any of Input<i>, Output, LayoutOf<i> and the op's Params.

#include <cstdint>
#include <vector>

#include "ndtape/core/function_ref.hpp"
#include "ndtape/core/ndarray.hpp"

namespace ndtape::detail {

/// What the tape offers to one op's gradient rule.
class Backward {
 public:
  virtual int num_inputs() const = 0;
  virtual int num_outputs() const = 0;
  /// So many of the last outputs are only what a custom op saved.
  virtual int num_intermediates() const = 0;
  /// Whether anything asked for depends on this input's gradient.
  virtual bool needs(int input) const = 0;
  /// A saved input or output.
  virtual const NDArray& input(int index) const = 0;
  virtual const NDArray& output(int index) const = 0;
  /// An input's shape and strides, which are known whether or not it was saved.
  virtual Layout layout(int input) const = 0;
  /// The gradient of an output; undefined where the result does not use that output.
  virtual const NDArray& upstream(int output) const = 0;
  /// Adds to an input's gradient. The tape sums it over broadcast axes and casts it to the input's dtype.
  virtual void add(int input, NDArray gradient) = 0;
  /// The same for a gradient that is zero in most places: `add_in_place` adds it to the array that it is given.
  virtual void add_sparse(int input, FunctionRef<void(const NDArray& total)> add_in_place) = 0;
  /// The upstream gradient of the only output, for the last time, as an array that the rule may write to.
  virtual NDArray take_upstream() = 0;
  /// The whole rule of a fused op, from `equivalent`: the same function of its saved inputs, written in other ops.
  virtual void add_gradients_of(FunctionRef<std::vector<NDArray>(const std::vector<NDArray>&)> equivalent) = 0;

 protected:
  ~Backward() = default;
};

/// A set of an op's inputs. The last bit stands for every input from there on.
struct InputSet {
  std::uint32_t bits = 0;

  static constexpr InputSet all() { return {~std::uint32_t{0}}; }
  static constexpr InputSet only(int input) { return {std::uint32_t{1} << (input < 31 ? input : 31)}; }
  static constexpr InputSet from(int input) { return {~std::uint32_t{0} << input}; }
  constexpr bool contains(int input) const { return (bits & only(input).bits) != 0; }
  friend constexpr InputSet operator|(InputSet a, InputSet b) { return {a.bits | b.bits}; }
};

/// What the tape must keep for a rule.
struct Saves {
  InputSet inputs = {};
  bool outputs = false;

  friend constexpr Saves operator|(Saves a, Saves b) { return {a.inputs | b.inputs, a.outputs || b.outputs}; }
};

class SavedArray {
 public:
  using WrapsArray = void;
  explicit SavedArray(const NDArray& array) noexcept : array_(&array) {}
  operator const NDArray&() const noexcept { return *array_; }
  const NDArray& operator*() const noexcept { return *array_; }
  const NDArray* operator->() const noexcept { return array_; }

 private:
  const NDArray* array_;
};

template <int Position> struct Input : SavedArray {
  static constexpr Saves saves{.inputs = InputSet::only(Position)};
  explicit Input(const Backward& backward) : SavedArray(backward.input(Position)) {}
};

struct Output : SavedArray {
  static constexpr Saves saves{.outputs = true};
  explicit Output(const Backward& backward) : SavedArray(backward.output(0)) {}
};

template <int Position> struct LayoutOf : Layout {
  static constexpr Saves saves{};
  explicit LayoutOf(const Backward& backward) : Layout(backward.layout(Position)) {}
};

}  // namespace ndtape::detail
