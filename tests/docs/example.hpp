#pragma once

// What the tests made from the docs' code call.

#include <functional>
#include <string>
#include <string_view>

#include <gmock/gmock.h>

namespace ndtape::test {

/// Whether `text` is `pattern`, in which "…" stands for anything. Space at the end of a line does not count.
bool matches(std::string_view text, std::string_view pattern);

/// Runs `example`, and fails the test unless what it prints matches `pattern`.
void expect_output(const std::function<void()>& example, std::string_view pattern);

/// Fails the test unless the program succeeds.
void run_program(const std::string& path);

}  // namespace ndtape::test
