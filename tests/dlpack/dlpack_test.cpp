#include "ndtape/interop/dlpack.hpp"

#include "io/archives.hpp"
#include "ndtape/minimal.hpp"

namespace ndtape::test {
namespace {

TEST(ToDLPack, DescribesAViewAndKeepsItAlive) {
  DLManagedTensor* managed = to_dlpack(transpose(counting({3, 4}, DType::float32))(range(1, 3)));
  const DLTensor& t = managed->dl_tensor;
  EXPECT_EQ(t.device.device_type, kDLCPU);
  EXPECT_THAT((std::vector<int>{t.dtype.code, t.dtype.bits, t.dtype.lanes}), testing::ElementsAre(kDLFloat, 32, 1));
  EXPECT_THAT(std::vector(t.shape, t.shape + t.ndim), testing::ElementsAre(2, 3));
  EXPECT_THAT(std::vector(t.strides, t.strides + t.ndim), testing::ElementsAre(1, 4));
  EXPECT_EQ(static_cast<float*>(t.data)[t.strides[0] + 2 * t.strides[1]], 10);
  managed->deleter(managed);
}

TEST(DLPack, CarriesEveryDtypeAndLayoutWithoutACopy) {
  for (const auto& entry : every_kind_of_array(true)) {
    const NDArray& x = entry.second;
    if (detail::is_broadcast(detail::raw(x))) {
      EXPECT_THAT(error_of([&] { from_dlpack(to_dlpack(x)); }), Says("to_dlpack", "broadcast"));
      continue;
    }
    const NDArray back = from_dlpack(to_dlpack(x));
    EXPECT_EQ(back.dtype(), x.dtype());
    EXPECT_EQ(bytes_of(back), bytes_of(x)) << entry.first;
    EXPECT_EQ(detail::raw(back).bytes(), detail::raw(x).bytes());
  }
}

class FromDLPack : public testing::Test {
 protected:
  std::int16_t numbers[5] = {0, 1, 2, 3, 4};
  std::int64_t shape[2] = {2, 2};
  int deleted = 0;
  DLManagedTensor managed{{numbers, {kDLCPU, 0}, 2, {kDLInt, 16, 1}, shape, nullptr, 2},
                          &deleted,
                          [](DLManagedTensor* self) { ++*static_cast<int*>(self->manager_ctx); }};
};

TEST_F(FromDLPack, CallsTheDeleterAfterTheLastView) {
  NDArray row = from_dlpack(&managed)(1);
  row += 10;
  EXPECT_THAT(numbers, testing::ElementsAre(0, 1, 2, 13, 14));
  EXPECT_EQ(deleted, 0);
  row = NDArray();
  EXPECT_EQ(deleted, 1);
}

TEST_F(FromDLPack, AnyBooleanByteButZeroIsTrue) {
  std::uint8_t bytes[] = {255, 0, 2, 1};
  managed.dl_tensor = {bytes, {kDLCPU, 0}, 2, {6, 8, 1}, shape, nullptr, 0};
  EXPECT_THAT(sum(from_dlpack(&managed)), Are({3}));
}

TEST_F(FromDLPack, ReadOnlyMemoryIsNeitherWrittenNorPassedOn) {
  const NDArray x = from_dlpack(&managed, {.read_only = true});
  EXPECT_THAT(error_of([&] { x += 1; }), testing::HasSubstr("read-only"));
  EXPECT_THAT(error_of([&] { from_dlpack(to_dlpack(x)); }), Says("to_dlpack", "read-only"));
}

TEST_F(FromDLPack, RefusesATensorAndReleasesIt) {
  const auto error_after = [&](const std::function<void(DLTensor&)>& change) {
    DLManagedTensor changed = managed;
    change(changed.dl_tensor);
    return error_of([&] { from_dlpack(&changed); });
  };
  EXPECT_THAT(error_after([](DLTensor& t) { t.device.device_type = kDLCUDA; }), Says("from_dlpack", "CPU"));
  EXPECT_THAT(error_after([](DLTensor& t) { t.dtype.lanes = 4; }), Says("from_dlpack", "4 lanes"));
  EXPECT_THAT(error_after([](DLTensor& t) { t.ndim = 65; }), Says("from_dlpack", "axes"));
  EXPECT_THAT(error_after([](DLTensor& t) { t.byte_offset = 1; }), Says("from_dlpack", "aligned"));
  EXPECT_THAT(error_after([](DLTensor& t) { t.data = nullptr; }), Says("from_dlpack", "null"));
  EXPECT_EQ(deleted, 5);
}

#ifdef DLPACK_MAJOR_VERSION

TEST(VersionedDLPack, CarriesEveryDtypeAndLayoutAndFlagsWhatIsReadOnly) {
  for (const auto& entry : every_kind_of_array(true)) {
    const NDArray& x = entry.second;
    const bool fixed = detail::is_broadcast(detail::raw(x));
    DLManagedTensorVersioned* managed = to_dlpack_versioned(x);
    EXPECT_EQ(managed->version.major, 1);
    EXPECT_EQ(managed->flags, fixed ? 1 : 0) << entry.first;
    const NDArray back = from_dlpack(managed);
    EXPECT_EQ(back.dtype(), x.dtype());
    EXPECT_EQ(bytes_of(back), bytes_of(x)) << entry.first;
    EXPECT_EQ(detail::raw(back).bytes(), detail::raw(x).bytes());
  }
}

TEST(VersionedDLPack, FlagsAnArrayThatATapeFollows) {
  const NDArray x = counting({3});
  Tape tape;
  tape.watch(x);
  EXPECT_THAT(error_of([&] { from_dlpack(to_dlpack_versioned(x)) += 1; }), testing::HasSubstr("read-only"));
}

class FromVersionedDLPack : public FromDLPack {
 protected:
  DLManagedTensorVersioned versioned{{1, 99},
                                     &deleted,
                                     [](DLManagedTensorVersioned* self) { ++*static_cast<int*>(self->manager_ctx); },
                                     0,
                                     managed.dl_tensor};
};

TEST_F(FromVersionedDLPack, WritesUnlessTheFlagForbidsIt) {
  from_dlpack(&versioned) += 10;
  EXPECT_EQ(deleted, 1);
  versioned.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  const NDArray x = from_dlpack(&versioned);
  EXPECT_THAT(error_of([&] { x += 1; }), testing::HasSubstr("read-only"));
  EXPECT_THAT(error_of([&] { from_dlpack(to_dlpack_versioned(x)) += 1; }), testing::HasSubstr("read-only"));
  EXPECT_THAT(numbers, testing::ElementsAre(0, 11, 12, 13, 14));
}

TEST_F(FromVersionedDLPack, RefusesAnotherMajorVersionAndReleasesIt) {
  versioned.version = {2, 0};
  EXPECT_THAT(error_of([&] { from_dlpack(&versioned); }), Says("from_dlpack", "DLPack 2.0"));
  EXPECT_EQ(deleted, 1);
}

#endif

}  // namespace
}  // namespace ndtape::test
