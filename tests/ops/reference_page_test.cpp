// docs/ops.md comes from the definitions. With NDTAPE_WRITE_DOCS=1 this test writes it.

#include <cstdlib>
#include <fstream>
#include <map>
#include <sstream>

#include <fmt/format.h>
#include <gtest/gtest.h>

#include "ndtape/dispatch/op_def.hpp"
#include "support/samples.hpp"

namespace ndtape::test {
namespace {

using detail::OpDef;

constexpr std::string_view introduction = R"(# Ops by name

These are the names that `find_op`, saved graphs, the profiler and the checker's reports use. Most have a function of the
same name, and the others serve gradient rules and importers. An attribute without a default is required.

An op that is *composed* of others, or is a *view*, needs no gradient rule. This page is generated from the definitions, by
running `ops_test` with `NDTAPE_WRITE_DOCS=1`.

| Op | Inputs | Attributes | Computes in | Gradient |
|---|---|---|---|---|
)";

Attrs completed(const OpDef& op, const Attrs& given) {
  return op.params->to_attrs(detail::OwnedParams(*op.params, given).get());
}

/// Leaving an attribute out of a sample shows its default, or that it has none.
std::string attributes_of(const OpDef& op, const Attrs& sample) {
  if (sample.find("op") != nullptr) return "those of the model's node";
  std::vector<std::string> listed;
  for (const auto& [name, value] : completed(op, sample)) {
    Attrs others;
    for (const Attrs::Entry& entry : sample) {
      if (entry.name != name) others.set(entry.name, entry.value);
    }
    try {
      listed.push_back(fmt::format("{} = {}", name, *completed(op, others).find(name)));
    } catch (const Error&) {
      listed.push_back(name);
    }
  }
  return fmt::format("{}", fmt::join(listed, ", "));
}

std::string row_of(const OpDef& op, const Attrs& sample) {
  const auto [least, most] = op.arity;
  const std::string inputs = least == most                ? std::to_string(least)
                             : most == detail::Arity::any ? fmt::format("{} or more", least)
                                                          : fmt::format("{} to {}", least, most);
  std::vector<std::string_view> kinds;
  for (const auto& [kind, name] : {std::pair{detail::booleans, "boolean"},
                                   {detail::integers, "integer"},
                                   {detail::floats, "float"},
                                   {detail::complexes, "complex"}}) {
    if ((op.accepts & kind) != 0 && (!op.needs_float || kind >= detail::floats)) kinds.emplace_back(name);
  }
  const std::string_view gradient = op.form == OpDef::Form::view        ? "view"
                                    : op.form == OpDef::Form::composite ? "composed"
                                    : op.gradients != nullptr           ? "rule"
                                                                        : "zero";
  return fmt::format("| `{}` | {} | {} | {} | {} |\n", op.name, inputs, attributes_of(op, sample),
                     kinds.size() == 4 ? "any" : fmt::format("{}", fmt::join(kinds, ", ")), gradient);
}

TEST(OpReference, IsCurrent) {
  std::map<std::string, std::string> rows;
  for (const Sample& sample : samples()) {
    if (!rows.contains(sample.op)) rows[sample.op] = row_of(definition_of(find_op(sample.op)), sample.attrs);
  }
  std::string page(introduction);
  for (const auto& [name, row] : rows) page += row;
  if (std::getenv("NDTAPE_WRITE_DOCS") != nullptr) std::ofstream("../docs/ops.md") << page;
  EXPECT_EQ((std::stringstream() << std::ifstream("../docs/ops.md").rdbuf()).str(), page);
}

}  // namespace
}  // namespace ndtape::test
