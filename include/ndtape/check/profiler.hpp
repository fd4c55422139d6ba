#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <string>
#include <vector>

#include "ndtape/core/error.hpp"

namespace ndtape {
namespace detail {
class Profile;
}

struct ProfilerOptions {
  /// Gets a line as each op or gradient rule ends. It must stay valid until the profiler stops.
  std::ostream* log = nullptr;
  /// The most events to keep for `save_trace`; later ones are only counted. With 0 there is no trace.
  std::size_t trace_events = 0;
};

/// What one op cost in one direction.
struct OpCost {
  std::int64_t calls = 0;
  double seconds = 0;
  /// Forward, the bytes of the results that it wrote; backward, of the gradients that it gave.
  std::int64_t bytes = 0;
};

/// No time is in two rows. A composite op's parts have rows of their own, whereas a custom op and a gradient rule
/// include the ops that they run.
struct ProfileRow {
  std::string op;
  OpCost forward = {};
  OpCost backward = {};
};

/// Measures the ops that its thread runs, from its construction until `stop` or its destruction.
class Profiler {
 public:
  explicit Profiler(const ProfilerOptions& options = {});
  ~Profiler();
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;

  /// Stops measuring, and keeps what it has.
  void stop();
  /// Forgets the rows and the trace so far, as after a warm-up.
  void reset();

  /// One for each op name, from the most time to the least.
  std::vector<ProfileRow> rows() const;

  friend const detail::Profile& profile_of(const Profiler& profiler) noexcept { return *profiler.profile_; }

 private:
  detail::Profile* profile_;
};

/// The rows as a table.
std::string to_string(const Profiler& profiler);
std::ostream& operator<<(std::ostream& stream, const Profiler& profiler);

}  // namespace ndtape

template <> struct fmt::formatter<ndtape::Profiler> : ndtape::detail::ToStringFormatter {};
