#pragma once

#include <string>
#include <string_view>

namespace ndtape::detail {

/// Finds, among known names, the one that a misspelt name was most likely meant to be.
class NearestName {
 public:
  explicit NearestName(std::string_view misspelt);

  /// The name must outlive this.
  void offer(std::string_view known);
  /// Such as `; did you mean "matmul"?`, or nothing where no name was near.
  std::string suggestion() const;

 private:
  std::string_view misspelt_;
  std::string_view nearest_;
  std::size_t distance_;
};

}  // namespace ndtape::detail
