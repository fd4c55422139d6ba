// The libFuzzer program. NDTAPE_FUZZ names the parser, NDTAPE_FUZZ_WORDS a file of words that it knows, and
// NDTAPE_FUZZ_SEEDS a folder to write the seeds to.

#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <iterator>

#include "fuzz/program/mutator.hpp"
#include "fuzz/targets.hpp"
#include "ndtape/core/threads.hpp"

namespace {
std::string_view target;
std::vector<std::string> words;
}  // namespace

extern "C" int LLVMFuzzerInitialize(int*, char***) {
  ndtape::set_num_threads(1);
  if (const char* name = std::getenv("NDTAPE_FUZZ")) target = name;
  if (const char* path = std::getenv("NDTAPE_FUZZ_WORDS")) {
    std::ifstream file(path);
    words.assign(std::istream_iterator<std::string>(file), {});
  }
  if (const char* folder = std::getenv("NDTAPE_FUZZ_SEEDS")) {
    int count = 0;
    for (const std::string& seed : ndtape::fuzz::seeds(target))
      std::ofstream(folder + ("/seed-" + std::to_string(count++)), std::ios::binary) << seed;
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  ndtape::fuzz::accepts(target, std::string(data, data + size));
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t most, unsigned seed) {
  ndtape::fuzz::Mutator mutator(seed, words);
  const std::string old(data, data + size);
  const bool is_protobuf = target == "onnx" || target == "tensorflow",
             has_header = target == "safetensors" || target == "ndtape";
  const std::string changed = seed % 5 == 0 || !(is_protobuf || has_header) ? mutator.bytes(old)
                              : is_protobuf                                 ? mutator.protobuf(old)
                                                                            : mutator.json_header(old);
  return changed.copy(reinterpret_cast<char*>(data), most);
}
