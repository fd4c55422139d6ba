// The members of NDArray and Selection that index. They are compiled once, not in each program that indexes.

#include "ndtape/ops/indexing.hpp"

namespace ndtape {

NDArray detail::index_view(const NDArray& x, std::span<const Index> indices) { return ops::basic_index(x, indices); }

Selection NDArray::operator()(const std::vector<Index>& indices) const {
  detail::require_defined("index", *this);
  // It only checks the sizes.
  const detail::HandlingFreeSizes handling;
  detail::ops::Chosen chosen = detail::on_behalf_of("index", [&] { return detail::ops::choose(*this, indices); });
  return {std::move(chosen.values), std::move(chosen.source), std::move(chosen.indices), chosen.axis};
}

const NDArray& Selection::written_back(const NDArray& values) const {
  if (!source_.defined()) return values;
  detail::on_behalf_of("assign", [&] { detail::ops::put_in_place(source_, values, indices_, {{axis_}}); });
  return values;
}

}  // namespace ndtape
