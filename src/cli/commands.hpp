#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace ndtape::cli {

/// What the commands that run a model are given.
struct Request {
  std::string model;
  /// Each is NAME=FILE, or a file of arrays by name.
  std::vector<std::string> inputs, expected;
  /// Each is NAME=SIZE,SIZE..., for an input.
  std::vector<std::string> shapes;
  /// The results to give or to differentiate. By default, the model's outputs.
  std::vector<std::string> outputs;
  /// Where it is empty, results are printed.
  std::string save;
  int order = 1;
  std::uint64_t seed = 0;
  double rtol = 1e-3, atol = 1e-5;
  /// How many runs to time; 0 for as many as take about two seconds.
  int runs = 0;
};

/// Whether the results are the expected ones.
bool run(const Request& request);
void bench(const Request& request);
void grad(const Request& request);
/// Whether the check passed.
bool check(const Request& request);
void inspect(const std::string& path, bool full);
/// From `model`, which may be an array file too, to `save`.
void convert(const Request& request);
void ops();

}  // namespace ndtape::cli
