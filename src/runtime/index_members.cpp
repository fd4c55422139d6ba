// The members of NDArray and Selection that index. They are compiled once, not in each program that indexes.

#include "ndtape/ops/indexing.hpp"

namespace ndtape {

NDArray detail::index_view(const NDArray& x, std::span<const Index> indices) { return ops::basic_index(x, indices); }

Selection NDArray::operator()(const std::vector<Index>& indices) const {
  detail::require_defined("index", *this);
  detail::ops::Chosen chosen = detail::on_behalf_of("index", [&] { return detail::ops::choose(*this, indices); });
  return {std::move(chosen.values), std::move(chosen.source), std::move(chosen.indices), chosen.axis};
}

const NDArray& Selection::written_back(const NDArray& values) const {
  if (!source_.defined()) return values;
  const detail::ops::PutParams params{{axis_}};
  detail::on_behalf_of("assign", [&] {
    detail::dispatch_into(detail::op_of<detail::ops::Put>(), {&source_, 1},
                          detail::operands_of(indices_, {source_, values}), &params);
  });
  return values;
}

}  // namespace ndtape
