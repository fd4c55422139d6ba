#include "ndtape/io/npy.hpp"

#include "formats/files.hpp"
#include "formats/npy_stream.hpp"

namespace ndtape {
namespace {

std::string quoted(const detail::FileName& path) { return fmt::format("\"{}\"", path.text()); }

NDArray read(std::istream& stream, std::string_view source) {
  return detail::speaking_of(source, [&] { return detail::read_npy(stream); });
}

detail::NpyWriter prepare(const NDArray& x, std::string_view destination) {
  try {
    return detail::NpyWriter(x);
  } catch (const Error& error) {
    detail::fail("save_npy", "cannot write {}: {}", destination, error.cause());
  }
}

}  // namespace

detail::Member detail::npy_member(const std::string& path) {
  std::ifstream file = open_file(path);
  return speaking_of(quoted(FileName(path)), [&] { return member_of(read_npy_header(file)); });
}

NDArray load_npy(const detail::FileName& path) {
  return detail::on_behalf_of("load_npy", [&] {
    std::ifstream file = detail::open_file(path.text());
    return read(file, quoted(path));
  });
}

NDArray load_npy(std::istream& stream) {
  return detail::on_behalf_of("load_npy", [&] { return read(stream, "the stream"); });
}

void save_npy(const detail::FileName& path, const NDArray& x) {
  const detail::NpyWriter writer = prepare(x, quoted(path));
  detail::on_behalf_of("save_npy", [&] {
    detail::replace_file(path.text(), detail::Format::npy, [&](std::ostream& file) { writer.write(file); });
  });
}

void save_npy(std::ostream& stream, const NDArray& x) {
  const detail::NpyWriter writer = prepare(x, "the stream");
  detail::without_stream_exceptions([&] {
    detail::on_behalf_of("save_npy", [&] { writer.write(stream); });
    stream.flush();
  });
  if (!stream) detail::fail("save_npy", "cannot write the stream: it is not open, is full, or has failed before");
}

}  // namespace ndtape
