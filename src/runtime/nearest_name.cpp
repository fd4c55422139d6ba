#include "ndtape/core/nearest_name.hpp"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include <fmt/format.h>

namespace ndtape::detail {
namespace {

// The distance takes quadratic time, and nobody types a name this long.
constexpr std::size_t longest_name = 200;

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), std::size_t{0});
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

NearestName::NearestName(std::string_view misspelt)
    : misspelt_(misspelt), distance_(std::min<std::size_t>(misspelt.size() / 2 + 1, 4)) {}

void NearestName::offer(std::string_view known) {
  const auto [shorter, longer] = std::minmax({known.size(), misspelt_.size()});
  if (longer > longest_name || longer - shorter >= distance_) return;
  if (const std::size_t distance = edit_distance(misspelt_, known); distance < distance_) {
    distance_ = distance;
    nearest_ = known;
  }
}

std::string NearestName::suggestion() const {
  return nearest_.empty() ? "" : fmt::format("; did you mean \"{}\"?", nearest_);
}

}  // namespace ndtape::detail
