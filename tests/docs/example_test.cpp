#include "docs/example.hpp"

#include <cstdio>

#include <gtest/gtest-spi.h>

namespace ndtape::test {
namespace {

TEST(DocsOutput, MatchesWithGaps) {
  EXPECT_TRUE(matches("a  \nb", "a\nb\n"));
  EXPECT_TRUE(matches("took 1.5 s\nand more\nend", "took … s\n…end"));
  EXPECT_FALSE(matches("a\nb", "a"));
  EXPECT_FALSE(matches("xab", "a…"));
  EXPECT_FALSE(matches("abx", "…b"));
  EXPECT_FALSE(matches("a", "a…a"));
  EXPECT_FALSE(matches("acb", "a…b…c…"));
}

TEST(DocsOutput, ThatDiffersFailsTheTest) {
  EXPECT_NONFATAL_FAILURE(expect_output([] { std::puts("2"); }, "3"), "The code prints:\n2");
}

TEST(DocsProgram, ThatFailsFailsTheTest) { EXPECT_NONFATAL_FAILURE(run_program("false"), "false"); }

TEST(DocsPage, GivesATestForEachBlock) {
  const testing::UnitTest& tests = *testing::UnitTest::GetInstance();
  int count = 0;
  for (int i = 0; i < tests.total_test_suite_count(); ++i) {
    const std::string_view name = tests.GetTestSuite(i)->name();
    if (name == "Docs_tests_docs_blocks" || name == "Blocks") count += tests.GetTestSuite(i)->total_test_count();
  }
  EXPECT_EQ(count, 4) << "see blocks.md";
}

}  // namespace
}  // namespace ndtape::test
