#pragma once

// Before an entry is called wrong, the function gets a closer look for noise that the steps did not show.

#include "check/judge.hpp"

namespace ndtape::detail::checking {

/// `judge`, and once more with larger steps where the line is known to be noisy.
Judgement judge_with_noise(Line& line, const Standard& standard);

/// Judges one entry again, in the light of the jumps in the function and the roughness of its claimed slope. Noise that
/// it finds is kept in the subject.
Judgement second_look(Subject& subject, std::int64_t entry, Line& line, const Standard& standard, Judgement first,
                      random::Generator& generator);

}  // namespace ndtape::detail::checking
