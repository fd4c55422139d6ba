#include "ndtape/core/runtime_info.hpp"

#include <gmock/gmock.h>

#include "ndtape/core/threads.hpp"

namespace ndtape {
namespace {

TEST(RuntimeInfo, DescribesThePresentSetUp) {
  const int before = num_threads();
  set_num_threads(3);
  const RuntimeInfo info = runtime_info();
  set_num_threads(before);
  EXPECT_EQ(info.threads, 3);
  EXPECT_THAT(info.version, testing::MatchesRegex(R"([0-9]+\.[0-9]+\.[0-9]+)"));
  EXPECT_THAT(info.blas, testing::HasSubstr("OpenBLAS"));
  EXPECT_THAT(info.simd, testing::MatchesRegex("[A-Za-z0-9_]+"));
}

}  // namespace
}  // namespace ndtape
