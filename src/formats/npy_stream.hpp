#pragma once

#include <iosfwd>
#include <string>
#include <string_view>

#include "formats/members.hpp"
#include "formats/npy_header.hpp"
#include "ndtape/core/ndarray.hpp"

namespace ndtape::detail {

/// Reads one array in the .npy format. A refusal's cause reads on from the file's name.
NDArray read_npy(std::istream& stream);
/// The same in two steps, of which the first also takes elements that are not numbers.
NpyHeader read_npy_header(std::istream& stream);
NDArray read_npy_elements(std::istream& stream, const NpyHeader& header);
Member member_of(const NpyHeader& header);

inline constexpr std::string_view npy_magic = "\x93NUMPY";

/// An array on its way to a .npy file. Construction refuses what cannot be saved, before any file is touched.
class NpyWriter {
 public:
  explicit NpyWriter(const NDArray& x);

  /// A failure shows in the stream's state or as its exception.
  void write(std::ostream& stream) const;

  /// For a consumer that pulls: the file is this header, and then these elements in C order.
  std::string_view header() const { return header_; }
  const RawArray& elements() const { return raw(elements_); }
  std::int64_t bytes() const { return std::ssize(header_) + elements_.size() * item_size(elements_.dtype()); }

 private:
  /// With its axes reversed if the file is in Fortran order.
  NDArray elements_;
  std::string header_;
};

}  // namespace ndtape::detail
