#pragma once

// A plan replays what a function did with the objects that it found: array handles, optimisers, layers, graphs. Each
// holds a Dependency, by which a trace learns that the object was read, and its plan that it has since been assigned,
// moved or destroyed. Outside a trace that costs a load and a test.

#include <atomic>
#include <cstdint>
#include <memory>

namespace ndtape {
class NDArray;
}

namespace ndtape::detail {

/// Counts the traces that have begun, in steps of `Dependency::tick`, and has `Dependency::tracing` set during any.
extern constinit std::atomic<std::uint32_t> trace_clock;

class Dependency {
 public:
  static constexpr std::uint32_t watched = 1, tracing = 2, tick = 4;

  Dependency() noexcept : word_(now()) {}
  Dependency(const Dependency& other) noexcept : Dependency(other, nullptr) {}
  /// For a copy of `array`.
  Dependency(const Dependency& other, const NDArray* array) noexcept : word_(now()) {
    if ((word_ & tracing) != 0) [[unlikely]]
      other.report_read(array);
  }
  Dependency(Dependency&& other) noexcept : word_(now()) { other.change_at(word_); }
  // NOLINTNEXTLINE(bugprone-unhandled-self-assignment): that is a read and a change like any other
  Dependency& operator=(const Dependency& other) noexcept {
    other.read();
    change();
    return *this;
  }
  Dependency& operator=(Dependency&& other) noexcept {
    other.change();
    change();
    return *this;
  }
  ~Dependency() {
    if ((word_ & watched) != 0) [[unlikely]]
      report_change();
  }

  /// The calling thread's trace, if there is one, depends on the object, which may be this array.
  void read(const NDArray* array = nullptr) const noexcept {
    if ((now() & tracing) != 0) [[unlikely]]
      report_read(array);
  }
  /// Plans that depend on the object no longer hold.
  void change() noexcept { change_at(now()); }

 private:
  friend class TraceSpan;

  static std::uint32_t now() noexcept { return trace_clock.load(std::memory_order_relaxed); }
  void change_at(std::uint32_t time) noexcept {
    if (((word_ & watched) | (time & tracing)) != 0) [[unlikely]]
      report_change();
  }
  [[gnu::cold]] void report_read(const NDArray* array) const noexcept;
  [[gnu::cold]] void report_change() noexcept;

  /// The clock when the object was made or, during a trace, last changed; and `watched` while a plan depends on it.
  mutable std::uint32_t word_;
};

/// The time from the start of a trace to its end, on the thread that traces. Spans nest.
class TraceSpan {
 public:
  TraceSpan(const TraceSpan&) = delete;
  TraceSpan& operator=(const TraceSpan&) = delete;

  /// Whether the object is older than the span, and so is not one of the traced function's own.
  bool predates(const Dependency& object) const noexcept;

  /// Set once anything that the outermost span has read has changed.
  const std::shared_ptr<std::atomic<bool>> outdated;

 protected:
  TraceSpan();
  virtual ~TraceSpan() { end(); }
  /// Until then the thread's reads and changes go unheard.
  void begin() noexcept;
  void end() noexcept;

  /// The outermost span hears of each read of an older array handle, and the innermost of each change to an older
  /// object.
  virtual void read_older(const NDArray& handle) = 0;
  virtual void changed_older() noexcept = 0;

 private:
  friend Dependency;

  TraceSpan* outer_ = nullptr;
  std::uint32_t start_ = 0;
  bool ended_ = false;
};

}  // namespace ndtape::detail
