// Every process runs every test.

#include "ndtape/interop/mpi.hpp"
#include "ndtape/ndtape.hpp"
#include "support/arrays.hpp"

namespace ndtape::test {
namespace {

using Arrays = std::vector<NDArray>;

class Mpi : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    EXPECT_THAT(error_of([] { mpi::Group(); }), Says("mpi::Group", "MPI_Init"));
    MPI_Init(nullptr, nullptr);
  }
  static void TearDownTestSuite() { MPI_Finalize(); }

  const mpi::Group group{MPI_COMM_WORLD, {.bucket_bytes = 100}};
  const int rank = group.rank(), last = group.size() - 1;
};

TEST_F(Mpi, BroadcastWritesOverViewsOfAnyDtype) {
  const NDArray x = counting({2, 2}) + rank, flags = full({2}, rank == last);
  group.broadcast({transpose(x), flags, zeros({0})}, last);
  EXPECT_EQ(values(x), values(counting({2, 2}) + last));
  EXPECT_THAT(flags, Are({1, 1}));
}

TEST_F(Mpi, ShardsHoldEachExampleOnce) {
  for (const std::int64_t examples : {0, 1, 6, 7}) {
    const NDArray seen = zeros({examples});
    group.shard(seen) += group.size();
    EXPECT_THAT(values(group.average({seen})[0]), testing::Each(1));
  }
}

TEST_F(Mpi, AverageWeighsTheRanksAcrossBucketsAndDtypes) {
  // With weights 1 to n, the mean of the ranks 0 to n - 1 is 2 (n - 1) / 3.
  const Arrays units{ones({3}),
                     ones({40}),
                     transpose(ones({2, 3})),
                     ones({}, DType::float16),
                     ones({0}),
                     ones({2}, DType::float64),
                     full({2}, std::complex<float>(1, -1))};
  Arrays own;
  for (const NDArray& unit : units) own.push_back(unit * rank);
  const Arrays means = group.average(own, rank + 1);
  for (std::size_t i = 0; i < units.size(); ++i) {
    EXPECT_EQ(means[i].dtype(), units[i].dtype());
    EXPECT_EQ(means[i].shape(), units[i].shape());
    EXPECT_TRUE(allclose(means[i], units[i] * (2.0 * last / 3), {.rtol = 1e-3})) << i;
  }
}

TEST_F(Mpi, TrainingFollowsOneProcessWithTheWholeBatch) {
  const auto make = [](int seed) {
    random::seed(seed);
    return nn::Sequential{nn::Linear(5, 16), tanh, nn::Linear(16, 3)};
  };
  const nn::Sequential alone = make(0), shared = make(rank);
  group.broadcast(shared.parameters());
  optim::Adam own(alone.parameters()), joint(shared.parameters());
  random::seed(9);
  for (int step = 0; step < 30; ++step) {
    const std::int64_t examples = std::array{24, 7, 1}[step % 3];
    const NDArray x = random::normal({examples, 5}), labels = random::integers(0, 3, {examples});
    const NDArray expected = own.minimize([&] { return loss::cross_entropy(alone(x), labels); });
    const NDArray found = group.minimize(
        joint, {x, labels}, [&](const Arrays& part) { return loss::cross_entropy(shared(part[0]), part[1]); });
    EXPECT_NEAR(found.item<double>(), expected.item<double>(), 1e-5);
  }
  for (std::size_t i = 0; i < alone.parameters().size(); ++i)
    EXPECT_THAT(shared.parameters()[i], AreNear(values(alone.parameters()[i]), 1e-5));
}

TEST_F(Mpi, LeavesAloneAParameterThatNoRankUsed) {
  const NDArray used = scalar(1.0), unused = scalar(1.0);
  optim::SGD sgd({used, unused}, {.learning_rate = 0.25, .weight_decay = 1});
  group.minimize(sgd, {ones({1})}, [&](const Arrays& part) { return part[0] * used; });
  EXPECT_THAT(stack({used, unused}), Are({0.5, 1}));
}

TEST_F(Mpi, EveryRankHearsOfADisagreement) {
  const bool odd = rank == last;
  EXPECT_THAT(
      error_of([&] {
        group.average({ones({2}), odd ? ones({3, 2}) : ones({2, 3})});
      }),
      Says("mpi::average",
           fmt::format("rank 0 has array 1 as float32 [2, 3], and rank {} has array 1 as float32 [3, 2]", last)));
  EXPECT_THAT(error_of([&] { group.broadcast(Arrays(odd ? 2 : 1, ones({2}))); }),
              Says("mpi::broadcast", "rank 0 has no more"));
  EXPECT_THAT(error_of([&] { group.broadcast({}, odd ? 1 : 0); }), Says("mpi::broadcast", "from rank 1"));
  EXPECT_THAT(error_of([&] { odd ? group.broadcast({}) : void(group.average({})); }),
              testing::HasSubstr("a call of mpi::broadcast"));
  EXPECT_THAT(group.average({ones({1})})[0], Are({1}));
}

TEST_F(Mpi, EveryRankHearsOfAFailureAndNoneSteps) {
  const NDArray w = ones({2});
  optim::SGD sgd({w}, {.learning_rate = 1});
  const auto loss = [&](const Arrays& part) { return matmul(part[0], rank == last ? ones({5}) : w); };
  EXPECT_THAT(error_of([&] {
                group.minimize(sgd, {ones({6, 2})}, loss);
              }),
              testing::HasSubstr("matmul: cannot multiply"));
  EXPECT_THAT(error_of([&] {
                group.minimize(sgd, {ones({0, 2})}, loss);
              }),
              Says("mpi::minimize", "no rank has an example"));
  EXPECT_THAT(error_of([&] { group.average({arange(2)}); }), Says("mpi::average", "int32"));
  EXPECT_THAT(w, Are({1, 1}));
}

}  // namespace
}  // namespace ndtape::test
