#pragma once

#include <memory>
#include <string_view>

#include "ndtape/graph/graph.hpp"

namespace ndtape {
namespace detail {
class Transcript;
}

/// Turns the eager ops of its thread into a graph. Arrays that are not declared become constants. Reading elements that
/// depend on a declared array or on a random draw is an error, because the graph would freeze whatever they decide.
class Recorder {
 public:
  /// A thread can have one at a time.
  Recorder();
  ~Recorder();
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  /// Makes `x` a placeholder from here on. A `shape` with -1 leaves that dimension free, which is only right if the
  /// code does not take sizes from `x.shape()`.
  void input(std::string_view name, const NDArray& x);
  void input(std::string_view name, const NDArray& x, const Shape& shape);
  /// Makes `x` a variable from here on, which starts at its present value.
  void variable(std::string_view name, const NDArray& x, const VariableOptions& options = {});
  /// Names the present value of `y`.
  void output(std::string_view name, const NDArray& y);

  /// Ends the recording, and gives the graph of what the outputs need.
  Graph finish();

 private:
  detail::Transcript& transcript(std::string_view caller) const;

  std::unique_ptr<detail::Transcript> transcript_;
};

}  // namespace ndtape
