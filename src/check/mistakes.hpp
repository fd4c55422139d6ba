#pragma once

#include <string>

#include "check/survey.hpp"

namespace ndtape::detail {

/// What is wrong with a variable's gradient, in words that follow "its gradient": a common mistake where one fits.
std::string describe_mistake(const Subject& subject, const Survey& failure);

}  // namespace ndtape::detail
