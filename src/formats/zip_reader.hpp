#pragma once

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <string>
#include <vector>

#include "ndtape/core/function_ref.hpp"

struct zip;

namespace ndtape::detail {

/// An open zip archive. A refusal's cause reads on from the name of the file or the entry, as in "is encrypted".
class ZipReader {
 public:
  struct Entry {
    std::string name;
    std::uint64_t index, size, compressed_size;
    int method;
    bool encrypted;
  };

  /// Reads the directory. `file` is the same file, just opened.
  ZipReader(const std::string& path, std::istream& file);

  const std::vector<Entry>& entries() const { return entries_; }
  /// The size of the file.
  std::int64_t bytes() const { return bytes_; }

  /// Refuses an entry that cannot be read, as far as the directory tells.
  static void check(const Entry& entry);

  /// Hands a checked entry to `use`, as a stream that can be measured, and then verifies its size and CRC.
  void read(const Entry& entry, FunctionRef<void(std::istream&)> use);
  /// The same without the verification, for a look at an entry's start.
  void peek(const Entry& entry, FunctionRef<void(std::istream&)> use);

 private:
  std::unique_ptr<zip, void (*)(zip*)> archive_;
  std::int64_t bytes_;
  std::vector<Entry> entries_;
};

}  // namespace ndtape::detail
