#pragma once

// Data-parallel training. The program calls MPI_Init and MPI_Finalize itself.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <exception>
#include <functional>
#include <string>
#include <vector>

#include <mpi.h>

#include "ndtape/minimal.hpp"
#include "ndtape/nn/optimizer.hpp"

namespace ndtape::mpi {

struct GroupOptions {
  /// Arrays are sent together in buckets of about this size. A larger array has one to itself.
  std::int64_t bucket_bytes = std::int64_t{4} << 20;
};

/// The processes of a communicator. All must make one, and then the same calls in the same order. Where they
/// disagree on a call, a shape or a dtype, or one of them fails in a call, every one gets an exception.
class Group {
 public:
  explicit Group(MPI_Comm communicator = MPI_COMM_WORLD, const GroupOptions& options = {}) : options_(options) {
    if (!is_running()) detail::fail("mpi::Group", "MPI is not running; call MPI_Init first");
    if (communicator == MPI_COMM_NULL) detail::fail("mpi::Group", "the communicator is null");
    // A communicator of its own keeps its messages and its error handler from the program's.
    check(MPI_Comm_dup(communicator, &communicator_));
    MPI_Comm_set_errhandler(communicator_, MPI_ERRORS_RETURN);
    MPI_Comm_rank(communicator_, &rank_);
    MPI_Comm_size(communicator_, &size_);
  }
  ~Group() {
    if (is_running()) MPI_Comm_free(&communicator_);
  }
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;

  int rank() const noexcept { return rank_; }
  int size() const noexcept { return size_; }

  /// Writes the root's values over these arrays in every other process.
  void broadcast(const std::vector<NDArray>& arrays, int root = 0) const {
    std::vector<NDArray> packed;
    agree("mpi::broadcast", [&] {
      if (root < 0 || root >= size_) detail::refuse("the root {} is not one of {} ranks", root, size_);
      std::string call = fmt::format("from rank {}\n{}", root, described(arrays));
      for (const NDArray& x : arrays) {
        packed.push_back(x.copy());
        // A write that is refused has to show before anything is sent.
        if (rank_ != root) x.assign(packed.back());
      }
      return call;
    });
    for (std::size_t i = 0; i < arrays.size(); ++i) {
      in_pieces(packed[i], 1,
                [&](void* data, int count) { return MPI_Bcast(data, count, MPI_BYTE, root, communicator_); });
      if (rank_ != root) arrays[i].assign(packed[i]);
    }
  }

  /// This process's part of a batch, as a view. The first ranks get one more example where the parts cannot be equal.
  NDArray shard(const NDArray& batch) const {
    detail::require_defined("mpi::shard", batch);
    if (batch.rank() < 1) detail::fail("mpi::shard", "an array of shape {} has no axis of examples", batch.shape());
    const std::int64_t each = batch.shape()[0] / size_, rest = batch.shape()[0] % size_;
    const auto start = [&](std::int64_t rank) { return rank * each + std::min(rank, rest); };
    return batch(range(start(rank_), start(rank_ + 1)));
  }

  /// Each array's mean over the processes. Give as `weight` the number of examples that this one's arrays stand for.
  /// To a tape the results are constants.
  std::vector<NDArray> average(const std::vector<NDArray>& arrays, double weight = 1) const {
    return average_of("mpi::average", weight, [&](std::string&) { return arrays; });
  }

  /// One step on a batch that every process holds whole, as `optimizer.minimize` would take it alone. `loss` gives
  /// the mean over the examples of this process's shards, one for each array. Returns the loss of the whole batch.
  NDArray minimize(optim::Optimizer& optimizer, const std::vector<NDArray>& batch,
                   const std::function<NDArray(const std::vector<NDArray>&)>& loss) const {
    double examples = 0;
    std::vector<NDArray> means = average_of("mpi::minimize", examples, [&](std::string& call) {
      if (batch.empty()) detail::refuse("the batch has no arrays");
      std::vector<NDArray> shards;
      for (const NDArray& x : batch) {
        shards.push_back(shard(x));
        if (x.shape()[0] != batch[0].shape()[0])
          detail::refuse("the batch's arrays {} and {} differ in their examples", batch[0].shape(), x.shape());
      }
      call = described(batch, "batch array");
      examples = static_cast<double>(shards[0].shape()[0]);
      Tape tape;
      tape.watch(optimizer.parameters());
      const NDArray value = examples > 0 ? sum(loss(shards)) : scalar(0.0);
      std::vector<NDArray> found(optimizer.parameters().size());
      detail::gradients_into(tape, value, optimizer.parameters(), found);
      std::vector<double> used;
      for (std::size_t i = 0; i < found.size(); ++i) {
        used.push_back(found[i].defined() ? 1 : 0);
        if (!found[i].defined()) found[i] = zeros_like(optimizer.parameters()[i]);
      }
      found.push_back(detail::from_elements(used.data(), {std::ssize(used)}, DType::float64));
      found.push_back(value.astype(DType::float64));
      return found;
    });
    NDArray value = std::move(means.back());
    means.pop_back();
    // A parameter is left alone if no process used it.
    const std::vector<double> used = means.back().to_vector<double>();
    means.pop_back();
    for (std::size_t i = 0; i < means.size(); ++i) {
      if (used[i] == 0) means[i] = NDArray();
    }
    step_used(optimizer, means);
    return value;
  }

 private:
  static bool is_running() noexcept {
    int started = 0, ended = 0;
    MPI_Initialized(&started);
    MPI_Finalized(&ended);
    return started != 0 && ended == 0;
  }

  static void check(int status) {
    if (status == MPI_SUCCESS) return;
    char text[MPI_MAX_ERROR_STRING] = {};
    int length = 0;
    MPI_Error_string(status, text, &length);
    detail::fail("mpi::Group", "{}", static_cast<const char*>(text));
  }

  /// A line for each array.
  static std::string described(const std::vector<NDArray>& arrays, std::string_view what = "array") {
    std::string lines;
    for (std::size_t i = 0; i < arrays.size(); ++i) {
      detail::require_data(detail::unnamed, arrays[i]);
      lines += fmt::format("{} {} as {} {}\n", what, i, arrays[i].dtype(), arrays[i].shape());
    }
    return lines;
  }

  /// MPI counts in int. The array is contiguous and our own.
  template <class Send> static void in_pieces(const NDArray& x, std::int64_t unit, const Send& send) {
    constexpr std::int64_t piece = std::int64_t{1} << 30;
    const std::int64_t bytes = x.size() * item_size(x.dtype());
    for (std::int64_t done = 0; done < bytes; done += piece)
      check(send(detail::raw(x).bytes() + done, static_cast<int>(std::min(piece, bytes - done) / unit)));
  }

  std::string text_of(int rank, std::string own) const {
    auto length = static_cast<int>(own.size());
    check(MPI_Bcast(&length, 1, MPI_INT, rank, communicator_));
    own.resize(static_cast<std::size_t>(length));
    check(MPI_Bcast(own.data(), length, MPI_CHAR, rank, communicator_));
    return own;
  }

  /// Returns only if `prepare` succeeds in every process, and gives the same lines in all.
  void agree(std::string_view op, detail::FunctionRef<std::string()> prepare) const {
    if (!is_running()) detail::fail(op, "MPI has been finalised");
    std::exception_ptr failure;
    std::string text = "an unknown exception";
    try {
      text = fmt::format("a call of {}\n{}no more\n", op, prepare());
    } catch (const Error& error) {
      text = error.op() == detail::unnamed ? error.cause() : error.what();
      failure = error.op() == detail::unnamed ? std::make_exception_ptr(Error(op, text)) : std::current_exception();
    } catch (const std::exception& error) {
      text = error.what();
      failure = std::current_exception();
    } catch (...) {
      failure = std::current_exception();
    }
    const std::string first = text_of(0, text);
    int lowest[] = {failure ? rank_ : size_, text != first ? rank_ : size_};
    check(MPI_Allreduce(MPI_IN_PLACE, lowest, 2, MPI_INT, MPI_MIN, communicator_));
    const auto [failed, differing] = lowest;
    if (failed == size_ && differing == size_) return;

    const std::string other = text_of(failed < size_ ? failed : differing, text);
    if (failure) std::rethrow_exception(failure);
    if (failed < size_) detail::fail(op, "rank {} failed: {}", failed, other);
    const auto same = static_cast<std::size_t>(std::ranges::mismatch(first, other).in1 - first.begin());
    const std::size_t start = first.substr(0, same).rfind('\n') + 1;
    const auto line = [&](const std::string& lines) { return lines.substr(start, lines.find('\n', start) - start); };
    detail::fail(op, "the ranks disagree: rank 0 has {}, and rank {} has {}", line(first), differing, line(other));
  }

  /// Copies arrays into flat buckets, times the weight. Gives each array's place as a view.
  std::vector<NDArray> pack(const std::vector<NDArray>& arrays, double weight, std::vector<NDArray>& buckets) const {
    const auto summed_as = [&](std::size_t i) { return promote_types(arrays[i].dtype(), DType::float32); };
    std::vector<NDArray> places;
    for (std::size_t first = 0, end = 0; first < arrays.size(); first = end) {
      const DType dtype = summed_as(first);
      std::int64_t size = 0;
      do {
        if (!detail::is_inexact(arrays[end].dtype()))
          detail::refuse("array {} is {}, not floating or complex", end, arrays[end].dtype());
        size += arrays[end++].size();
      } while (end < arrays.size() && summed_as(end) == dtype &&
               (size + arrays[end].size()) * item_size(dtype) <= options_.bucket_bytes);
      const NDArray& bucket = buckets.emplace_back(empty({size}, dtype));
      std::int64_t start = 0;
      for (std::size_t i = first; i < end; start += arrays[i++].size()) {
        places.push_back(reshape(bucket(range(start, start + arrays[i].size())), arrays[i].shape()));
        places.back().assign(arrays[i]);
      }
      weight > 0 ? bucket *= weight : bucket.assign(0);
    }
    return places;
  }

  /// `make` may set the weight, and add lines that the processes must agree on.
  std::vector<NDArray> average_of(std::string_view op, const double& weight,
                                  detail::FunctionRef<std::vector<NDArray>(std::string&)> make) const {
    std::vector<NDArray> arrays, buckets, places;
    agree(op, [&] {
      std::string call = fmt::format("buckets of {} bytes\n", options_.bucket_bytes), more;
      arrays = make(more);
      call += more + described(arrays);
      if (!std::isfinite(weight) || weight < 0)
        detail::refuse("the weight {} is not a finite number from 0 up", weight);
      detail::without_recording([&] { places = pack(arrays, weight, buckets); });
      return call;
    });
    double total = weight;
    check(MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_DOUBLE, MPI_SUM, communicator_));
    if (total == 0) detail::fail(op, "no rank has an example, or a weight above 0");
    for (const NDArray& bucket : buckets) {
      const bool single = detail::real_dtype(bucket.dtype()) == DType::float32;
      in_pieces(bucket, single ? 4 : 8, [&](void* data, int count) {
        return MPI_Allreduce(MPI_IN_PLACE, data, count, single ? MPI_FLOAT : MPI_DOUBLE, MPI_SUM, communicator_);
      });
    }
    for (std::size_t i = 0; i < places.size(); ++i) {
      places[i] = places[i] / total;
      if (places[i].dtype() != arrays[i].dtype()) places[i] = places[i].astype(arrays[i].dtype());
    }
    return places;
  }

  GroupOptions options_;
  MPI_Comm communicator_ = MPI_COMM_NULL;
  int rank_ = 0, size_ = 1;
};

}  // namespace ndtape::mpi
