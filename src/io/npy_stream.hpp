#pragma once

#include <iosfwd>
#include <string>
#include <string_view>

#include "ndtape/core/ndarray.hpp"

namespace ndtape::detail {

/// Reads one array in the .npy format. A refusal's cause reads on from the file's name.
NDArray read_npy(std::istream& stream);

/// An array on its way to a .npy file. Construction refuses what cannot be saved, before any file is touched.
class NpyWriter {
 public:
  explicit NpyWriter(const NDArray& x);

  /// A failure shows in the stream's state or as its exception.
  void write(std::ostream& stream) const;

  /// For a consumer that pulls: the file is this header, and then these elements in C order.
  std::string_view header() const { return header_; }
  const RawArray& elements() const { return raw(elements_); }

 private:
  /// With its axes reversed if the file is in Fortran order.
  NDArray elements_;
  std::string header_;
};

}  // namespace ndtape::detail
