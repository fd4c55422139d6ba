#pragma once

// A traced function is a list of kernel calls on regions of numbered buffers. Views are just layouts here, and a write
// in place is a call whose output lies in a buffer that existed before.

#include <memory>
#include <vector>

#include "ndtape/dispatch/op_def.hpp"

namespace ndtape::detail::compiling {

struct Buffer {
  enum class Kind : std::uint8_t { argument, captured, constant, temporary };

  bool is_external() const noexcept { return kind == Kind::argument || kind == Kind::captured; }

  Kind kind;
  std::int64_t bytes = 0;
  /// Holds the storage of a captured array or a constant.
  NDArray array = {};
  /// The first argument that lies in it. Offsets then count from that argument's first element.
  int argument = -1;
  bool written_in_place = false;
};

/// An array in a buffer. Its `base` is not set.
struct Place {
  int buffer;
  RawArray view;
};

struct Step {
  const OpDef* op;
  OwnedParams params;
  Backend backend;
  /// What chooses the kernel.
  DType dtype;
  std::vector<Place> inputs, outputs;
  bool in_place;
};

/// A layer's mode, as the function read it.
struct Guard {
  std::shared_ptr<const bool> setting;
  bool value;
};

struct Program {
  /// Adds a buffer that holds the whole storage of `x`, which nothing else may change.
  int add_constant(NDArray x) {
    buffers.push_back({Buffer::Kind::constant, static_cast<std::int64_t>(storage(x).bytes), std::move(x)});
    return static_cast<int>(buffers.size()) - 1;
  }

  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  /// An undefined result has the buffer -1.
  std::vector<Place> results;
  std::vector<Guard> guards;
};

/// Drops the steps that repeat an earlier one, and those that no result and no write outside needs.
void simplify(Program& program);

}  // namespace ndtape::detail::compiling
