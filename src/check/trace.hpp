#pragma once

// Seeing inside a call of the function that is being checked.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "check/subject.hpp"
#include "ndtape/dispatch/kernel.hpp"

namespace ndtape::detail::checking {

/// A call of a custom op that the backward pass came to. Each list has an entry for each input, or each output.
struct CustomCall {
  std::string name;
  std::vector<Reals> inputs, outputs;
  /// What its rule was given, and what it gave; empty for none.
  std::vector<Reals> upstream, gradients;
};

/// A place where values that depend on the inputs leave the tape.
struct Cut {
  enum class Kind : std::uint8_t { stop_gradient, read };

  /// The op's place, or for a read its number among the requests for a stand-in.
  std::int64_t key;
  /// Of a read.
  std::string description;
  NDArray value;
};

/// What one call of the function and its backward pass did. Ops on arrays that depend on the inputs have places,
/// from 1.
struct Trace {
  explicit Trace(const Subject& subject);

  const std::vector<Cut>& cuts(Cut::Kind kind) const { return kind == Cut::Kind::read ? reads : stops; }

  std::int64_t op_count = 0;
  /// By place.
  std::map<std::int64_t, CustomCall> custom_calls;
  std::map<std::string, std::int64_t> built_in_calls;
  std::vector<Cut> stops, reads;
  /// The first read that takes no stand-in, so that it cannot be frozen.
  std::string other_read;
  /// The first op whose rule gave a NaN or an infinity.
  std::string first_non_finite;
};

/// Cuts that keep the values which they had in the trace. With all of them frozen, the function is the one that the
/// tape differentiates.
struct Frozen {
  std::span<const Cut> stops = {}, reads = {};
};

using CallVisitor = FunctionRef<void(const Call& call, std::int64_t place)>;

/// Calls the function at a point, and shows `visit` each op that has a place, as it returns. Gives the outputs, or
/// nothing outside the domain.
Reals replay(const Subject& subject, std::span<const double> at, const Frozen& frozen, CallVisitor visit);

/// Whether a call is like the one that the trace has at its place, as it is unless the function took another branch.
bool is_same_call(const Call& call, const CustomCall& traced);

}  // namespace ndtape::detail::checking
