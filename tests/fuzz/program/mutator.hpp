#pragma once

#include <random>
#include <string>
#include <vector>

namespace ndtape::fuzz {

/// Changes one part of an input and keeps its framing, which most changes to plain bytes would break.
class Mutator {
 public:
  Mutator(unsigned seed, const std::vector<std::string>& words) : random_(seed), words_(words) {}

  std::string protobuf(const std::string& message, int depth = 0);
  /// For a safetensors file.
  std::string json_header(const std::string& file);
  std::string bytes(std::string text);

 private:
  bool one_in(unsigned count) { return random_() % count == 0; }
  std::int64_t number();
  std::string word() { return words_.empty() ? "" : words_[random_() % words_.size()]; }

  std::minstd_rand random_;
  const std::vector<std::string>& words_;
};

}  // namespace ndtape::fuzz
