#pragma once

#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>
#include <utility>

#include <fmt/format.h>
#include <unistd.h>

/// One line of progress. A terminal sees it fill; a file or a pipe gets only the finished line.
class ProgressBar {
 public:
  ProgressBar(std::string title, std::int64_t total) : title_(std::move(title)), total_(total) {}

  void show(std::int64_t done, std::string_view note) {
    const std::int64_t filled = width * done / total_;
    if (on_terminal_ && filled != filled_) {
      fmt::print("\r{} [{:=<{}}{:{}}] {}\x1b[K", title_, "", filled, "", width - filled, note);
    }
    filled_ = filled;
    if (done == total_) fmt::print("{}\n", on_terminal_ ? "" : fmt::format("{}  {}", title_, note));
    std::fflush(stdout);
  }

 private:
  static constexpr std::int64_t width = 30;

  std::string title_;
  std::int64_t total_, filled_ = -1;
  bool on_terminal_ = isatty(STDOUT_FILENO) != 0;
};
