#include "docs/example.hpp"

#include <cstdlib>
#include <optional>

#include "ndtape/ops/random.hpp"
#include "support/temporary_folder.hpp"

namespace ndtape::test {
namespace {

/// Starts each example as a new program would start, in an empty folder.
class FreshStart : public testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo&) override {
    random::seed(0);
    home_ = std::filesystem::current_path();
    std::filesystem::current_path(folder_.emplace().path());
  }
  void OnTestEnd(const testing::TestInfo&) override {
    std::filesystem::current_path(home_);
    folder_.reset();
  }

  std::filesystem::path home_;
  std::optional<TemporaryFolder> folder_;
};

[[maybe_unused]] const bool listening = (testing::UnitTest::GetInstance()->listeners().Append(new FreshStart), true);

std::string without_trailing_space(std::string_view text) {
  std::string kept;
  for (const char c : text) {
    if (c == '\n') kept.erase(kept.find_last_not_of(' ') + 1);
    kept += c;
  }
  return kept.erase(kept.find_last_not_of(" \n") + 1);
}

bool matches_exactly(std::string_view text, std::string_view pattern) {
  constexpr std::string_view anything = "…";
  std::size_t gap = pattern.find(anything);
  if (gap == std::string_view::npos) return text == pattern;
  if (!text.starts_with(pattern.substr(0, gap))) return false;
  for (; gap != std::string_view::npos; gap = pattern.find(anything)) {
    const std::size_t found = text.find(pattern.substr(0, gap));
    if (found == std::string_view::npos) return false;
    text.remove_prefix(found + gap);
    pattern.remove_prefix(gap + anything.size());
  }
  return text.ends_with(pattern);
}

}  // namespace

bool matches(std::string_view text, std::string_view pattern) {
  return matches_exactly(without_trailing_space(text), without_trailing_space(pattern));
}

void expect_output(const std::function<void()>& example, std::string_view pattern) {
  testing::internal::CaptureStdout();
  EXPECT_NO_THROW(example());
  const std::string output = testing::internal::GetCapturedStdout();
  if (!matches(output, pattern)) ADD_FAILURE() << "The page shows:\n" << pattern << "\nThe code prints:\n" << output;
}

// NOLINTNEXTLINE(bugprone-command-processor)
void run_program(const std::string& path) { EXPECT_EQ(std::system(fmt::format("'{}'", path).c_str()), 0) << path; }

}  // namespace ndtape::test
