#include <filesystem>
#include <set>

#include "ndtape/ndtape.hpp"
#include "support/arrays.hpp"
#include "support/temporary_folder.hpp"

namespace ndtape::test {
namespace {

TEST(Savers, WriteNoFileThatIsNotWhatItsNameSays) {
  const TemporaryFolder folder;
  const NamedArrays arrays{{"x", ones({2})}};
  Graph graph;
  graph.variable("x", ones({2}));
  const Profiler profiler({.trace_events = 1});
  struct Saver {
    std::string name;
    std::function<void(const std::string&)> save;
    std::set<std::string> true_names;
  };
  const Saver savers[] = {
      {"save_npy", [&](const std::string& path) { save_npy(path, ones({2})); }, {"x.npy"}},
      {"save_npz", [&](const std::string& path) { save_npz(path, arrays); }, {"x.NPZ", "x.zip"}},
      {"save_safetensors", [&](const std::string& path) { save_safetensors(path, arrays); }, {"x.safetensors"}},
      {"save_checkpoint", [&](const std::string& path) { save_checkpoint(path, arrays); }, {"x.safetensors"}},
      {"Graph::save", [&](const std::string& path) { graph.save(path); }, {"x.ndtape", "x.safetensors"}},
      {"save_trace", [&](const std::string& path) { save_trace(path, profiler); }, {"x.json"}}};
  for (const Saver& saver : savers) {
    for (const std::string name : {"x.npy", "x.NPZ", "x.zip", "x.safetensors", "x.ndtape", "x.json", "x.onnx", "x.Onnx",
                                   ".onnx", "x.pb", "x.pt", "x.npy.gz"}) {
      const bool is_true = saver.true_names.contains(name);
      EXPECT_THAT(error_of([&] { saver.save(folder / name); }),
                  is_true ? testing::StartsWith("no error") : Says(saver.name, "the name promises"))
          << name;
      EXPECT_EQ(std::filesystem::remove(folder / name), is_true) << saver.name << ' ' << name;
    }
    for (const char* name : {"x", "x.", "x.bin", "x.ckpt", "x.onnx.tmp", "epoch.12"})
      EXPECT_EQ(error_of([&] { saver.save(folder / name); }), "no error");
  }
}

}  // namespace
}  // namespace ndtape::test
