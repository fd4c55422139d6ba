#pragma once

#include "ndtape/dispatch/make_op.hpp"
#include "runtime/registry.hpp"

namespace ndtape::detail {

template <class... Defs> void add_family(OpTable& table, OpList<Defs...>) { (table.add(make_op<Defs>()), ...); }

template <class... Families> void add_ops(OpTable& table) { (add_family(table, Families{}), ...); }

}  // namespace ndtape::detail
