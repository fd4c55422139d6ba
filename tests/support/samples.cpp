#include "support/samples.hpp"

#include <filesystem>
#include <fstream>
#include <map>
#include <set>

#include <nlohmann/json.hpp>

#include "ndtape/core/from_values.hpp"
#include "ndtape/ops/arithmetic.hpp"
#include "ndtape/ops/random.hpp"

namespace ndtape::test {
namespace {

using Json = nlohmann::json;

std::vector<Json> read_lines(const std::filesystem::path& path) {
  std::ifstream file(path);
  if (!file) detail::fail("samples", "cannot open {}; run the tests in tests/", path.string());
  std::vector<Json> lines;
  for (std::string line; std::getline(file, line);) lines.push_back(Json::parse(line));
  return lines;
}

DType read_dtype(const Json& name) {
  if (name == "bool") return DType::boolean;
  for (int i = 0; i < detail::dtype_count; ++i) {
    if (to_string(static_cast<DType>(i)) == name.get<std::string>()) return static_cast<DType>(i);
  }
  detail::fail("samples", "{} is no dtype", name.dump());
}

/// JSON has no NaN or infinity, so those are text.
double read_float(const Json& number) {
  return number.is_string() ? std::stod(number.get<std::string>()) : number.get<double>();
}

Ints read_ints(const Json& list) { return list.get<std::vector<std::int64_t>>(); }

NDArray read_array(const Json& json) {
  if (json.is_null()) return {};
  const DType dtype = read_dtype(json[0]);
  const Shape shape = read_ints(json[1]);
  // Casts between integers wrap, so int64 carries a uint64 too.
  if (!detail::is_inexact(dtype)) return array(read_ints(json[2]), shape, dtype);
  std::vector<double> parts;
  for (const Json& part : json[2]) parts.push_back(read_float(part));
  if (!is_complex(dtype)) return array(parts, shape, dtype);
  std::vector<std::complex<double>> numbers;
  for (std::size_t i = 0; i < parts.size(); i += 2) numbers.emplace_back(parts[i], parts[i + 1]);
  return array(numbers, shape, dtype);
}

std::vector<NDArray> read_arrays(const Json& line, const char* key) {
  std::vector<NDArray> arrays;
  for (const Json& json : line.value(key, Json::array())) arrays.push_back(read_array(json));
  return arrays;
}

Attr read_attr(const Json& value) {
  if (value.is_null()) return {};
  if (value.is_string()) return value.get<std::string>();
  if (value.is_boolean()) return value.get<bool>();
  if (value.is_number_float()) return value.get<double>();
  if (value.is_number_unsigned() && value.get<std::int64_t>() < 0) return value.get<std::uint64_t>();
  if (value.is_number()) return value.get<std::int64_t>();
  if (value.is_array()) return read_ints(value);
  if (value.contains("dtype")) return read_dtype(value["dtype"]);
  if (value.contains("float")) return read_float(value["float"]);
  return std::complex(read_float(value.at("complex")[0]), read_float(value.at("complex")[1]));
}

std::optional<Sample::Domain> read_domain(const Json& ends) {
  if (ends.is_null()) return none;
  std::vector<double> values = ends.get<std::vector<double>>();
  if (values.size() == 1) return Sample::Domain{-values[0], values[0], -values[0], values[0], true};
  values.resize(4);
  return Sample::Domain{values[0], values[1], values[2], values[3]};
}

Sample read_sample(const Json& line, int number) {
  Sample sample;
  sample.op = line.at("op").get<std::string>();
  sample.inputs = read_arrays(line, "inputs");
  const Json attrs = line.value("attrs", Json::object());
  for (const auto& attr : attrs.items()) sample.attrs.set(attr.key(), read_attr(attr.value()));
  sample.outputs = read_arrays(line, "outputs");
  sample.upstream = read_arrays(line, "upstream");
  sample.gradients = read_arrays(line, "gradients");
  sample.special = line.contains("special");
  sample.kinked = line.contains("kinked");
  sample.exact = line.contains("exact");
  sample.either_zero = line.contains("either_zero");
  sample.sized_by_data = line.contains("sized_by_data");
  sample.epsilons = line.value("epsilons", sample.epsilons);
  for (const Json& ends : line.value("domains", Json::array())) sample.domains.push_back(read_domain(ends));
  sample.label = fmt::format("{} #{}:", sample.op, number);
  for (const NDArray& x : sample.inputs) sample.label += fmt::format(" {}{}", x.dtype(), x.shape());
  if (!sample.attrs.empty()) sample.label += fmt::format(" {}", sample.attrs);
  return sample;
}

std::vector<Sample> read_samples() {
  std::set<std::filesystem::path> files;
  for (const auto& entry : std::filesystem::directory_iterator("fixtures/ops")) files.insert(entry.path());
  std::vector<Sample> table;
  std::map<std::string, int> counts;
  for (const std::filesystem::path& file : files) {
    for (const Json& line : read_lines(file)) table.push_back(read_sample(line, counts[line.at("op")]++));
  }
  return table;
}

Index read_index_item(const Json& item) {
  const auto end = [](const Json& bound) { return bound.is_null() ? none : std::optional(bound.get<std::int64_t>()); };
  if (item.is_null()) return newaxis;
  if (item.is_string()) return ellipsis;
  if (item.is_number()) return item.get<std::int64_t>();
  if (item.is_array()) return range(end(item[0]), end(item[1]), item[2].get<std::int64_t>());
  return read_array(item.at("array"));
}

std::vector<Index> read_index(const Json& line) {
  std::vector<Index> index;
  for (const Json& item : line.at("index")) index.push_back(read_index_item(item));
  return index;
}

}  // namespace

std::vector<NDArray> Sample::redraw(random::Generator& generator) const {
  std::vector<NDArray> drawn = inputs;
  for (std::size_t i = 0; i < domains.size(); ++i) {
    if (!domains[i]) continue;
    const auto part = [&](double low, double high) {
      return generator.uniform(inputs[i].shape(), {low, high, detail::real_dtype(inputs[i].dtype())});
    };
    drawn[i] = part(domains[i]->low, domains[i]->high);
    if (is_complex(inputs[i].dtype())) {
      drawn[i] = complex(drawn[i], part(domains[i]->imaginary_low, domains[i]->imaginary_high));
    }
    if (domains[i]->relative) drawn[i] += inputs[i];
  }
  return drawn;
}

const std::vector<Sample>& samples() {
  static const std::vector<Sample> table = read_samples();
  return table;
}

std::vector<IndexSample> index_samples() {
  std::vector<IndexSample> table;
  for (const Json& line : read_lines("fixtures/indexing.jsonl")) {
    IndexSample& sample = table.emplace_back();
    sample.label = line.dump();
    sample.shape = read_ints(line.at("shape"));
    sample.index = read_index(line);
    for (const Json& item : line.at("index")) sample.has_array |= item.is_object();
    if (line.contains("chosen")) sample.chosen = array(read_ints(line["chosen"]), read_ints(line.at("chosen_shape")));
  }
  return table;
}

std::vector<ReshapeSample> reshape_samples() {
  std::vector<ReshapeSample> table;
  for (const Json& line : read_lines("fixtures/reshapes.jsonl")) {
    table.push_back({line.dump(), read_ints(line.at("shape")), read_index(line), read_ints(line.at("order")),
                     read_ints(line.at("broadcast")),
                     array(read_ints(line.at("elements")), read_ints(line.at("reshape"))),
                     line.at("is_view").get<bool>()});
  }
  return table;
}

}  // namespace ndtape::test
