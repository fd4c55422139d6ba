#pragma once

#include <string_view>
#include <utility>

#include "ndtape/graph/graph_tracer.hpp"

namespace ndtape {

/// Turns the eager ops of its thread into a graph. Arrays that are not declared become constants. Reading elements that
/// depend on a declared array or on a random draw is an error, because the graph would freeze whatever they decide.
class Recorder {
 public:
  /// A thread can have one at a time.
  Recorder() : tracer_(detail::start_recording()) {}
  ~Recorder() {
    if (tracer_ != nullptr) tracer_->dispose();
  }
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  /// Makes `x` a placeholder from here on. A `shape` with -1 leaves that dimension free, and reading such a size as a
  /// number is then an error.
  void input(std::string_view name, const NDArray& x) { input(name, x, detail::raw(x).shape); }
  void input(std::string_view name, const NDArray& x, const Shape& shape) {
    with_tracer("Recorder::input", [&](detail::GraphTracer& tracer) {
      tracer.declare(x, [&] {
        if (!detail::shapes_agree(shape, x.shape()))
          detail::refuse("\"{}\" has shape {}, not {}", name, x.shape(), shape);
        return tracer.graph.placeholder(name, shape, x.dtype());
      });
    });
  }
  /// Makes `x` a variable from here on, which starts at its present value.
  void variable(std::string_view name, const NDArray& x, const VariableOptions& options = {}) {
    with_tracer("Recorder::variable", [&](detail::GraphTracer& tracer) {
      tracer.declare(x, [&] { return tracer.graph.variable(name, x, options); });
    });
  }
  /// Names the present value of `y`.
  void output(std::string_view name, const NDArray& y) {
    with_tracer("Recorder::output", [&](detail::GraphTracer& tracer) { tracer.add_output(name, y); });
  }

  /// Ends the recording, and gives the graph of what the outputs need.
  Graph finish() {
    Graph graph;
    with_tracer("Recorder::finish", [&](detail::GraphTracer& tracer) { graph = tracer.finish(); });
    std::exchange(tracer_, nullptr)->dispose();
    return graph;
  }

 private:
  template <class Work> void with_tracer(std::string_view caller, const Work& work) const {
    if (tracer_ == nullptr) detail::fail(caller, "finish() has ended this recording");
    if (!tracer_->at_home()) detail::fail(caller, "a recorder belongs to the thread that made it");
    detail::on_behalf_of(caller, [&] { work(*tracer_); });
  }

  detail::GraphTracer* tracer_;
};

}  // namespace ndtape
