// The field numbers are those of onnx.proto. Only the arrays' elements are not encoded in memory first.

#include <filesystem>
#include <ostream>
#include <set>

#include <protozero/pbf_writer.hpp>

#include "exchange/onnx_export/model.hpp"
#include "formats/elements.hpp"
#include "formats/files.hpp"
#include "ndtape/core/runtime_info.hpp"
#include "ndtape/core/signed_indexing.hpp"

namespace ndtape::detail::exporting {
namespace {

using protozero::pbf_writer;

/// Protobuf's limit is 2 GiB. Readers need some room to add what they infer.
constexpr int64_t most_model_bytes = 2'000'000'000;
/// Smaller arrays stay in the model, where shape inference can read them.
constexpr int64_t least_external_bytes = 1024;
/// So that a reader can map each array.
constexpr int64_t page_bytes = 4096;

template <class Fill> std::string message(const Fill& fill) {
  std::string bytes;
  pbf_writer writer(bytes);
  fill(writer);
  return bytes;
}

/// The tag and the length of a field whose bytes follow.
std::string field_start(std::uint32_t tag, int64_t length) {
  std::string bytes;
  protozero::add_varint_to_buffer(&bytes, tag << 3U | 2U);
  protozero::add_varint_to_buffer(&bytes, static_cast<std::uint64_t>(length));
  return bytes;
}

int64_t bytes_of(const NDArray& x) { return x.size() * item_size(x.dtype()); }

class Encoder {
 public:
  explicit Encoder(const Model& model) : values_(model.values) {
    std::set<std::string_view> taken;
    for (const Value& value : values_) taken.insert(value.name);
    for (const Value& value : values_) {
      std::string name = value.name;
      for (std::string prefix = "_"; value.name.empty() && taken.contains(name); prefix += '_')
        name = prefix + std::to_string(names_.size());
      names_.push_back(std::move(name));
    }
  }

  /// Without initializers.
  std::string graph(const Body& body, bool is_main) const {
    return message([&](pbf_writer& out) {
      for (const Node& one : body.nodes) out.add_message(1, node(one));
      out.add_string(2, is_main ? "main" : "body");
      for (const int id : body.inputs) out.add_message(11, value_info(id, is_main));
      for (const int id : body.outputs) out.add_message(12, value_info(id, is_main));
    });
  }

  /// Without its elements, which lie at `offset` of the file `location` if that is given.
  std::string tensor(int id, const std::string& location, int64_t offset) const {
    const NDArray& x = nth(values_, id).data;
    return message([&](pbf_writer& out) {
      for (const int64_t size : x.shape()) out.add_int64(1, size);
      out.add_int64(2, code_of(x.dtype()));
      out.add_string(8, nth(names_, id));
      if (location.empty()) return;
      const auto add_entry = [&](const char* key, const std::string& text) {
        out.add_message(13, message([&](pbf_writer& entry) { entry.add_string(1, key), entry.add_string(2, text); }));
      };
      add_entry("location", location);
      add_entry("offset", std::to_string(offset));
      add_entry("length", std::to_string(bytes_of(x)));
      out.add_int64(14, 1);
    });
  }

 private:
  std::string value_info(int id, bool names_free_sizes) const {
    const Value& value = nth(values_, id);
    const auto nested = [](std::uint32_t tag, const std::string& inner) {
      return field_start(tag, std::ssize(inner)) + inner;
    };
    std::string sizes;
    for (int axis = 0; axis < value.spec.shape.rank(); ++axis) {
      sizes += nested(1, message([&](pbf_writer& out) {
                        if (value.spec.shape[axis] != unknown_size) return out.add_int64(1, value.spec.shape[axis]);
                        if (names_free_sizes) out.add_string(2, fmt::format("{}.{}", nth(names_, id), axis));
                      }));
    }
    std::string type = message([&](pbf_writer& out) { out.add_int64(1, code_of(value.spec.dtype)); });
    type = nested(1, value.spec.shape.rank() < 0 || value.is_sequence ? type : type + nested(2, sizes));
    return nested(1, nth(names_, id)) + nested(2, value.is_sequence ? nested(4, nested(1, type)) : type);
  }

  std::string node(const Node& one) const {
    return message([&](pbf_writer& out) {
      for (const int id : one.inputs) out.add_string(1, id == absent ? "" : nth(names_, id));
      for (const int id : one.outputs) out.add_string(2, nth(names_, id));
      out.add_string(3, nth(names_, one.outputs[0]));
      out.add_string(4, one.type);
      for (const Attribute& x : one.attributes) out.add_message(5, attribute(x));
    });
  }

  std::string attribute(const Attribute& x) const {
    return message([&](pbf_writer& out) {
      // The field of a value is one more than the number of its type.
      const auto field_for = [&](std::uint32_t type) { return out.add_uint32(20, type), type + 1; };
      const auto add = [&](std::uint32_t tag, const auto& value) {
        using T = std::remove_cvref_t<decltype(value)>;
        if constexpr (std::is_same_v<T, float>) out.add_float(tag, value);
        if constexpr (std::is_same_v<T, int64_t>) out.add_int64(tag, value);
        if constexpr (std::is_same_v<T, std::string>) out.add_string(tag, value);
        if constexpr (std::is_same_v<T, std::shared_ptr<Body>>) out.add_message(tag, graph(*value, false));
      };
      // In the order of Attribute::Value.
      constexpr std::uint32_t types[] = {2, 1, 3, 7, 6, 8, 5};
      out.add_string(1, x.name);
      const std::uint32_t tag = field_for(types[x.value.index()]);
      std::visit(
          [&]<class T>(const T& value) {
            if constexpr (std::ranges::range<T> && !std::is_same_v<T, std::string>) {
              for (const auto& entry : value) add(tag, entry);
            } else {
              add(tag, value);
            }
          },
          x.value);
    });
  }

  const std::deque<Value>& values_;
  std::vector<std::string> names_;
};

/// Some bytes, and then an array's elements if it is defined.
struct Piece {
  std::string bytes;
  NDArray elements = {};
};

int64_t size_of(const std::vector<Piece>& pieces) {
  int64_t size = 0;
  for (const auto& [bytes, elements] : pieces)
    size += std::ssize(bytes) + (elements.defined() ? bytes_of(elements) : 0);
  return size;
}

void write_pieces(std::ostream& file, const std::vector<Piece>& pieces) {
  for (const auto& [bytes, elements] : pieces) {
    file << bytes;
    if (elements.defined()) write_elements(file, raw(elements));
  }
}

struct Encoded {
  std::vector<Piece> model, data;
};

/// With the larger arrays in the file `location`, if that is given.
Encoded encode(Model& model, const std::string& location) {
  const std::vector<bool> live = model.prune();
  const Encoder encoder(model);
  std::vector<Piece> graph{{encoder.graph(model.graph, true)}}, data;
  int64_t end = 0;
  for (int id = 0; id < std::ssize(model.values); ++id) {
    const NDArray& x = nth(model.values, id).data;
    if (!nth(live, id) || !x.defined()) continue;
    if (location.empty() || bytes_of(x) < least_external_bytes) {
      const std::string start = encoder.tensor(id, "", 0) + field_start(9, bytes_of(x));
      graph.push_back({field_start(5, std::ssize(start) + bytes_of(x)) + start, x});
      continue;
    }
    const int64_t gap = (page_bytes - end % page_bytes) % page_bytes;
    const std::string tensor = encoder.tensor(id, location, end + gap);
    graph.push_back({field_start(5, std::ssize(tensor)) + tensor});
    data.push_back({std::string(static_cast<std::size_t>(gap), '\0'), x});
    end += gap + bytes_of(x);
  }
  const std::string start = message([](pbf_writer& out) {
    out.add_int64(1, ir_version);
    out.add_string(2, "ndtape");
    out.add_string(3, runtime_info().version);
    out.add_message(8, message([](pbf_writer& entry) { entry.add_string(1, ""), entry.add_int64(2, opset); }));
  });
  graph.insert(graph.begin(), {start + field_start(7, size_of(graph))});
  return {std::move(graph), std::move(data)};
}

}  // namespace

void write_model(const std::string& path, Model& model, bool external) {
  const Encoded files = encode(model, external ? std::filesystem::path(path).filename().string() + ".data" : "");
  if (size_of(files.model) > most_model_bytes) {
    if (external) refuse("the model takes more than 2 GB even without its weights");
    return write_model(path, model, true);
  }
  replace_file(path, Format::onnx, [&](std::ostream& file) {
    write_pieces(file, files.model);
    file.flush();
    if (files.data.empty()) return;
    // Only now, so that an old model keeps its weights if either file cannot be written.
    replace_file(path + ".data", Format::onnx_data, [&](std::ostream& out) { write_pieces(out, files.data); });
  });
}

void write_model(std::ostream& stream, Model& model) {
  const std::vector<Piece> pieces = encode(model, "").model;
  if (size_of(pieces) > most_model_bytes) refuse("the model takes more than 2 GB, so it needs a path for its weights");
  without_stream_exceptions([&] { write_pieces(stream, pieces), stream.flush(); });
  if (!stream) refuse("the stream did not take the whole model");
}

}  // namespace ndtape::detail::exporting
