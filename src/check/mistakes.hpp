#pragma once

#include <string>
#include <string_view>

#include "check/examination.hpp"

namespace ndtape::detail::checking {

/// What is wrong with the first variable that failed, in words that follow "its gradient": a common mistake where one
/// fits.
std::string describe_mistake(const Examination& examination, random::Generator& generator);

/// The pattern in the wrong entries of a user's own Jacobian, as a sentence; nothing where there is none.
std::string describe_jacobian_mistake(const Examination& examination, std::string_view name);

}  // namespace ndtape::detail::checking
