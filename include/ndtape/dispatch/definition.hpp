#pragma once

// An op is defined by a struct that derives from `Definition`, hides the constants that differ, and has a `name` and:
//
//   a kernel op     static Shape shape(Inputs, const Params&), or `shapes` for several outputs; element-wise ops
//                   broadcast instead, and may `validate(Inputs, const Params&)`. Then `gradient` (of input 0),
//                   `gradient1` and `gradient2`, each optional; or `saves` and `gradients(Backward&, const Params&)`
//                   for all inputs at once.
//   a composite op  `shape` or `shapes`, and `compose(Inputs, const Params&)`, written in other ops.
//   a view op       static void view(Layout&, const Params&), which is its shape rule too. One that returns bool may
//                   say false, to be given a contiguous copy instead.
//
// `result_type(DType computed [, const Params& [, int output]])` is for outputs of another dtype, and
// `compute_type(DType promoted, const Params&)` for ops whose attributes choose the kernel.
// Forward mode and vmap follow from the gradient rule and the constants below. An op that those do not describe may
// have `batch(const Batch&, Params)`, which ops/batch.hpp explains, and `tangents(const Call&, const Arrays&)`.
// A gradient rule that returns an undefined array means zero. Shape rules must pass unknown sizes (-1) through. They
// only see an unknown rank if they set `any_rank`.

#include <limits>
#include <string_view>

#include "ndtape/dispatch/backward.hpp"
#include "ndtape/dispatch/kernel.hpp"
#include "ndtape/dispatch/params.hpp"

namespace ndtape::detail {

/// How many inputs an op takes.
struct Arity {
  static constexpr int any = std::numeric_limits<int>::max();
  int least;
  int most = least;
};

/// What transforms need to know of an op besides its rules, so that none has to know it by name.
struct Traits {
  /// Its outputs hold only elements of its inputs, at most converted.
  bool moves_elements = false;
  /// Input 0 is a generator's state, from which it draws.
  bool random = false;
  /// It gives the state in input 0 for one draw, and moves that state on.
  bool advances_state = false;
  /// It does more than give its outputs, so a plan neither drops it nor merges it with a repeat.
  bool has_effects = false;
  /// It may read arrays besides its inputs, so a plan repeats it even on constants.
  bool reads_anything = false;
  /// It reads its inputs' shapes and not their elements.
  bool shapes_only = false;
  /// It says that its result is meant as a constant.
  bool stops_gradient = false;
  /// A composite op that is given half types as they are, and sees to it that it rounds once.
  bool takes_halves = false;
};

/// How an op depends on its promoted inputs, which for a linear one is its forward rule too.
enum class Linearity : std::uint8_t { none, in_all_together, in_each_of_two };

struct Definition {
  using Params = NoParams;
  static constexpr Arity arity{1};
  /// The inputs that are cast to one common dtype. The others, such as indices, arrive as they are.
  static constexpr InputSet promoted = InputSet::all();
  /// The kinds that the common dtype may have.
  static constexpr Kinds accepts = all_kinds;
  /// Integers and booleans become float64 first.
  static constexpr bool needs_float = false;
  /// A C++ integer that does not fit the array's dtype widens it, where otherwise it is an error.
  static constexpr bool compares = false;
  /// Each element of the output depends only on the same element of the broadcast inputs.
  static constexpr bool elementwise = false;
  /// The kernel takes an output of any strides, which may be input 0 itself.
  static constexpr bool updates_input = false;
  /// For several outputs: they are new values of so many first inputs, which the kernel may write over. The op needs
  /// a `validate`.
  static constexpr int updated_inputs = 0;
  /// The gradient is zero wherever it exists.
  static constexpr bool flat = false;
  static constexpr bool any_rank = false;
  static constexpr Linearity linearity = Linearity::none;
  /// It works on the last axes of inputs of one rank, and any axes before those are a batch.
  static constexpr bool batches_leading_axes = false;
  /// The inputs whose first axis, like that of the outputs, lists independent examples.
  static constexpr InputSet example_rows{};
  static constexpr Traits traits{};
};

template <int Count, Kinds Accepted> struct Elementwise : Definition {
  static constexpr Arity arity{Count};
  static constexpr Kinds accepts = Accepted;
  static constexpr bool elementwise = true;
};

template <int Count, Kinds Accepted = inexact_kinds> struct FloatFunction : Elementwise<Count, Accepted> {
  static constexpr bool needs_float = true;
};

template <int Count, Kinds Accepted = all_kinds> struct Predicate : Elementwise<Count, Accepted> {
  static constexpr bool compares = true;
  static DType result_type(DType) { return DType::boolean; }
};

template <int Count, Kinds Accepted> struct StepFunction : Elementwise<Count, Accepted> {
  static constexpr bool flat = true;
};

/// The ops of one family, as the table of built-in ops reads them.
template <class... Definitions> struct OpList {};

}  // namespace ndtape::detail
