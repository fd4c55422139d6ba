#pragma once

#include <cstdint>
#include <fstream>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "formats/members.hpp"
#include "formats/safetensors_json.hpp"
#include "ndtape/core/named_arrays.hpp"

// The format has no complex128. Such an array is stored as F64 with a last axis of 2, the real part first, and the
// metadata maps "ndtape.dtype:" + its name to "complex128". Keys that start so are hidden from callers, and refused
// from them.

namespace ndtape::detail {

/// An open safetensors file. Every Error has `caller` as its op, and names the file.
class SafetensorsReader {
 public:
  /// Reads and checks the header, and nothing else. A dtype that the library lacks is no fault yet.
  SafetensorsReader(std::string_view caller, const std::string& path);

  const Metadata& metadata() const { return metadata_; }
  Members members() const;
  /// Reads every array, or those with these names, each into C-contiguous memory of its own. With `map`, those that
  /// can be used as they are stored lie in a mapping of the file.
  NamedArrays read_arrays(const std::set<std::string>* only = nullptr, bool map = false);

 private:
  struct Stored : SafetensorsHeader::Entry {
    std::string name;
  };

  void read_header();

  std::string caller_, path_, subject_;
  std::ifstream file_;
  std::int64_t data_start_ = 0;
  Metadata metadata_;
  /// In the file's order.
  std::vector<Stored> stored_;
};

/// Saves atomically. Every Error has `caller` as its op, and names the file.
void write_safetensors(std::string_view caller, const std::string& path, const NamedArrays& arrays,
                       const Metadata& metadata);

}  // namespace ndtape::detail
