// A quick replay. It fails by a crash, a sanitizer's report or an exception that is no Error.

#include <random>

#include <gtest/gtest.h>

#include "fuzz/targets.hpp"

namespace ndtape::fuzz {
namespace {

class Fuzz : public testing::TestWithParam<std::string_view> {};

TEST_P(Fuzz, SeedsAreAcceptedAndTheirMutantsDoNoHarm) {
  const std::vector<std::string> all = seeds(GetParam());
  for (std::size_t i = 0; i < all.size(); ++i) EXPECT_TRUE(accepts(GetParam(), all[i])) << "seed " << i;

  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 1000; ++round) {
    std::string bytes = all[random() % all.size()];
    const std::string& other = all[random() % all.size()];
    const std::size_t place = random() % bytes.size();
    if (round % 4 == 0) bytes.resize(place);
    if (round % 4 == 1) bytes[place] = static_cast<char>(bytes[place] ^ (1 << random() % 8));
    if (round % 4 == 2) bytes[place] = other[random() % other.size()];
    if (round % 4 == 3) bytes.replace(place, 4, other, random() % other.size(), 4);
    refused += accepts(GetParam(), bytes) ? 0 : 1;
  }
  EXPECT_GT(refused, 100);
}

INSTANTIATE_TEST_SUITE_P(Parsers, Fuzz, testing::ValuesIn(targets),
                         [](const auto& test) { return std::string(test.param); });

}  // namespace
}  // namespace ndtape::fuzz
