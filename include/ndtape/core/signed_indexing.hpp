#pragma once

#include <concepts>
#include <cstddef>

namespace ndtape::detail {

/// An element by an index of any integer type. Ids and positions here are signed, with -1 for none, and a program that
/// includes these headers may ask its compiler to warn of conversions to unsigned.
template <class Container> constexpr decltype(auto) nth(Container& container, std::integral auto index) {
  return container[static_cast<std::size_t>(index)];
}

/// A standard container whose own `[]` takes such an index.
template <class Container> struct SignedIndexing : Container {
  using Container::Container;

  decltype(auto) operator[](std::integral auto index) { return nth<Container>(*this, index); }
  decltype(auto) operator[](std::integral auto index) const { return nth<const Container>(*this, index); }
};

}  // namespace ndtape::detail
