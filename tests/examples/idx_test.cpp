#include "idx.hpp"

#include <gmock/gmock.h>

#include "examples/idx_file.hpp"
#include "ndtape/core/print.hpp"
#include "support/arrays.hpp"
#include "support/temporary_folder.hpp"

namespace ndtape::test {
namespace {

using testing::HasSubstr;

constexpr std::size_t image_bytes = std::size_t{28} * 28;

class Idx : public testing::Test {
 protected:
  std::string gzipped(const std::string& bytes) const {
    gzFile file = gzopen((folder / "packed").c_str(), "wb");
    gzwrite(file, bytes.data(), static_cast<unsigned>(bytes.size()));
    gzclose(file);
    return folder.read("packed");
  }

  void expect_refusal(const std::string& part) const {
    EXPECT_THAT([&] { idx::read_examples(folder.path(), "train"); },
                testing::ThrowsMessage<std::runtime_error>(HasSubstr(part)));
  }

  TemporaryFolder folder;
  const std::string images = idx_file({2, 28, 28}, std::string(image_bytes, '\1') + std::string(image_bytes, '\xff'));
  const std::string labels = idx_file({2}, "\3\t");
};

TEST_F(Idx, ReadsPlainAndGzippedFilesUnderEitherName) {
  folder.write("train-images-idx3-ubyte.gz", gzipped(images));
  folder.write("train-labels.idx1-ubyte", labels);
  // A browser may unpack a download and keep its name.
  folder.write("t10k-images.idx3-ubyte.gz", images);
  folder.write("t10k-labels-idx1-ubyte", gzipped(labels));
  for (const char* split : {"train", "t10k"}) {
    const idx::Examples examples = idx::read_examples(folder.path(), split);
    EXPECT_EQ(examples.images.shape(), (Shape{2, 28, 28}));
    EXPECT_EQ(examples.images.at<int>(0, 27, 27), 1);
    EXPECT_EQ(examples.images.at<int>(1, 0, 0), 255);
    EXPECT_THAT(examples.labels, Are({2}, {3, 9}));
  }
}

TEST_F(Idx, NamesWhatIsWrongWithTheLabels) {
  folder.write("train-images-idx3-ubyte", images);
  expect_refusal("has no file train-labels-idx1-ubyte");

  const std::string packed = gzipped(labels);
  std::string bad_checksum = packed;
  bad_checksum[packed.size() - 8] ^= 1;
  const std::pair<std::string, std::string> cases[] = {
      {"", "is truncated"},
      {labels.substr(0, 6), "is truncated"},
      {labels.substr(0, 9), "is truncated: it has 1 of the 2 bytes"},
      {packed.substr(0, packed.size() - 1), "is truncated"},
      {bad_checksum, "is damaged"},
      {labels + "\1", "has more data"},
      {images, "is not an IDX file of bytes with rank 1"},
      {idx_file({0}, ""), "holds no data"},
      {idx_file({1}, "\3"), "has 1 labels for 2 images"},
      {idx_file({2}, "\3\n"), "has the label 10"},
  };
  for (const auto& [bytes, cause] : cases) {
    folder.write("train-labels-idx1-ubyte", bytes);
    expect_refusal("train-labels-idx1-ubyte\" " + cause);
  }
}

TEST_F(Idx, NamesWhatIsWrongWithTheImages) {
  folder.write("train-labels-idx1-ubyte", labels);
  const std::pair<std::string, std::string> cases[] = {
      {idx_file({2, 1, 2}, "1234"), "has images of 1 by 2 pixels"},
      {idx_file({4'000'000'000, 28, 28}, "1"), "is truncated"},
      {idx_file(Shape::filled(3, 4'000'000'000), "1"), "claims more data"},
  };
  for (const auto& [bytes, cause] : cases) {
    folder.write("train-images-idx3-ubyte", bytes);
    expect_refusal("train-images-idx3-ubyte\" " + cause);
  }
}

}  // namespace
}  // namespace ndtape::test
