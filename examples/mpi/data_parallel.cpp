// Trains a network in several processes, then again in one, and compares: mpirun -n 2 data_parallel

#include <chrono>
#include <cmath>
#include <vector>

#include <ndtape/interop/mpi.hpp>
#include <ndtape/ndtape.hpp>

namespace nd = ndtape;

namespace {

struct Outcome {
  double loss, seconds;
};

Outcome train(const nd::mpi::Group& group) {
  // The same seed gives every process the same examples, in the same order.
  nd::random::seed(1);
  const nd::NDArray x = nd::random::normal({8192, 256});
  const nd::NDArray labels = nd::argmax(nd::matmul(x, nd::random::normal({256, 10})), 1);
  nd::nn::Batches batches({x, labels}, {.size = 1024});

  const nd::nn::Sequential net{nd::nn::Linear(256, 512), nd::tanh, nd::nn::Linear(512, 512), nd::tanh,
                               nd::nn::Linear(512, 10)};
  group.broadcast(net.parameters());
  nd::optim::SGD sgd(net.parameters(), {.learning_rate = 0.1, .momentum = 0.9});

  const auto start = std::chrono::steady_clock::now();
  nd::NDArray loss;
  for (int step = 0; step < 40; ++step) {
    loss = group.minimize(sgd, batches.next(), [&](const std::vector<nd::NDArray>& shard) {
      return nd::loss::cross_entropy(net(shard[0]), shard[1]);
    });
  }
  return {loss.item<double>(), std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count()};
}

bool compare() {
  nd::set_num_threads(1);
  const nd::mpi::Group everyone;
  const Outcome together = train(everyone);
  if (everyone.rank() != 0) return true;
  const Outcome alone = train(nd::mpi::Group(MPI_COMM_SELF));
  fmt::print("{} processes: loss {:.6f} in {:.2f} s\n", everyone.size(), together.loss, together.seconds);
  fmt::print("1 process:   loss {:.6f} in {:.2f} s\n", alone.loss, alone.seconds);
  fmt::print("speed-up {:.2f}\n", alone.seconds / together.seconds);
  return std::abs(together.loss - alone.loss) < 1e-5;
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const bool agree = compare();
  MPI_Finalize();
  return agree ? 0 : 1;
}
