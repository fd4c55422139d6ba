#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace ndtape::cli {

/// What the commands that run a model are given.
struct Request {
  std::string model;
  /// Each is NAME=FILE.
  std::vector<std::string> inputs;
  /// The results to give or to differentiate. By default, the model's outputs.
  std::vector<std::string> outputs;
  /// Where it is empty, results are printed.
  std::string save;
  int order = 1;
  std::uint64_t seed = 0;
};

void run(const Request& request);
void grad(const Request& request);
/// Whether the check passed.
bool check(const Request& request);
void inspect(const std::string& path);
void convert(const std::string& from, const std::string& to);
void ops();

}  // namespace ndtape::cli
