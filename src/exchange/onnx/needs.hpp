#pragma once

// Which nodes the wanted values need, and what each stored array is used for.

#include <map>
#include <unordered_map>
#include <vector>

#include "exchange/builder.hpp"
#include "exchange/onnx/decoder.hpp"

namespace ndtape::detail::importing::onnx {

using Use = ModelBuilder::Use;

struct Needs {
  /// What one of these nodes reads an input for.
  Use use_of_input(const RawNode& node, std::size_t input) const;

  /// In an order in which they can run.
  std::vector<const RawNode*> nodes;
  /// Every value that is read. One with several uses is a weight if any of them says so.
  std::unordered_map<std::string_view, Use> uses;
  /// Those that come from an enclosing graph.
  std::map<std::string_view, Use> captured;
};

class NeedFinder {
 public:
  NeedFinder(const Model& model, const ModelBuilder& builder, Decoder& decoder)
      : model_(model), builder_(builder), decoder_(decoder) {}

  Needs of_values(const Body& body, const Names& wanted, int depth = 0);
  /// The same for a body's own outputs, found once.
  const Needs& of(const Body& body, int depth = 0);

 private:
  using Reads = std::vector<std::pair<std::string_view, Use>>;

  Reads reads_of(const RawNode& node, int depth);
  bool is_skipped(const RawNode& node);

  const Model& model_;
  const ModelBuilder& builder_;
  Decoder& decoder_;
  std::map<const Body*, Needs> found_;
};

}  // namespace ndtape::detail::importing::onnx
