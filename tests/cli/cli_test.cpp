#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "io/archives.hpp"
#include "ndtape/ndtape.hpp"
#include "onnx/models.hpp"
#include "support/arrays.hpp"
#include "support/temporary_folder.hpp"

namespace ndtape::test {
namespace {

using ::testing::HasSubstr;

class CommandLine : public ::testing::Test {
 protected:
  CommandLine() {
    Graph graph;
    const Variable x = graph.placeholder("x", {-1}, DType::float64);
    graph.mark_output(graph.name("y", graph.name("square", x * x) * graph.variable("w", array({3.0}))).name());
    graph.name("cut", x * stop_gradient(x));
    graph.save(model);
    save_npy(folder / "my x.npy", array({1.0, 2.0}));
  }

  /// The exit status. What it printed is left in `out` and `errors`.
  int run(std::vector<std::string> arguments) {
    std::string program = NDTAPE_PROGRAM;
    std::vector<char*> words{program.data()};
    for (std::string& word : arguments) words.push_back(word.data());
    words.push_back(nullptr);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (const int stream : {1, 2})
      posix_spawn_file_actions_addopen(&actions, stream, (folder / std::to_string(stream)).c_str(),
                                       O_WRONLY | O_CREAT | O_TRUNC, 0600);
    pid_t child = 0;
    int status = -1;
    if (posix_spawn(&child, words[0], &actions, nullptr, words.data(), environ) == 0) waitpid(child, &status, 0);
    posix_spawn_file_actions_destroy(&actions);
    out = folder.read("1");
    errors = folder.read("2");
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  const TemporaryFolder folder;
  const std::string model = folder / "model.ndtape", input = "x=" + (folder / "my x.npy").string(),
                    saved = folder / "out.npz";
  std::string out, errors;
};

TEST_F(CommandLine, RunsAndDifferentiatesByName) {
  ASSERT_EQ(run({"run", model, "--input", input}), 0) << errors;
  EXPECT_THAT(out, HasSubstr("\"y\"  float64 [2]\n[ 3. 12.]"));
  ASSERT_EQ(run({"run", model, "--input", input, "--output", "square", "--save", saved}), 0) << errors;
  EXPECT_THAT(load_npz(saved).at("square"), Are({1, 4}));
  ASSERT_EQ(run({"grad", model, "--input", input, "--of", "y", "--save", saved}), 0) << errors;
  EXPECT_THAT(load_npz(saved).at("x"), Are({6, 12}));
  EXPECT_THAT(load_npz(saved).at("w"), Are({5}));
}

TEST_F(CommandLine, TellsSuccessRefusalUsageAndAFailedCheckByItsStatus) {
  EXPECT_EQ(run({"check", model, "--input", input}), 0) << errors;
  EXPECT_EQ(run({"run", model}), 1);
  EXPECT_THAT(errors, HasSubstr("\"x\" needs a feed"));
  EXPECT_EQ(run({"run", folder.write("broken.onnx", "not a model")}), 1);
  EXPECT_THAT(errors, HasSubstr("broken.onnx"));
  EXPECT_EQ(run({"run", model, "--input", "x"}), 2);
  EXPECT_EQ(run({}), 2);
  EXPECT_EQ(run({"check", model, "--input", input, "--of", "cut"}), 3);
  EXPECT_THAT(out, HasSubstr("stop_gradient"));
}

TEST_F(CommandLine, InspectsConvertsAndLists) {
  ASSERT_EQ(run({"convert", folder / "my x.npy", folder / "x.safetensors"}), 0) << errors;
  EXPECT_THAT(load_safetensors(folder / "x.safetensors").at("my x"), Are({1, 2}));
  for (const auto& [words, shown] :
       {std::pair<std::vector<std::string>, std::string>{{"inspect", model}, "input   \"x\"  float64 [-1]"},
        {{"inspect", folder / "x.safetensors"}, "\"my x\"  float64 [2]"},
        {{"ops"}, "\nmatmul\n"},
        {{"--help"}, "grad"},
        {{"--version"}, runtime_info().version}}) {
    EXPECT_EQ(run(words), 0) << errors;
    EXPECT_THAT(out, HasSubstr(shown));
  }
}

TEST_F(CommandLine, ConvertsAModelToOnnxAndToItsWeights) {
  const std::string onnx = folder / "model.onnx";
  ASSERT_EQ(run({"convert", model, onnx, "--output", "square", "--shape", "x=2"}), 0) << errors;
  ASSERT_EQ(run({"inspect", onnx}), 0) << errors;
  EXPECT_THAT(out, ::testing::StartsWith("input   \"x\"  float64 [2]\noutput  \"square\"  float64 [2]\n"));
  EXPECT_THAT(out, HasSubstr("1 Mul"));
  EXPECT_EQ(run({"convert", model, onnx, "--shape", "x=2;"}), 1);
  ASSERT_EQ(run({"convert", model, folder / "w.safetensors"}), 0) << errors;
  EXPECT_THAT(load_safetensors(folder / "w.safetensors").at("w"), Are({3}));
}

TEST_F(CommandLine, SumsUpAModelEvenIfItCannotBeImported) {
  ASSERT_EQ(run({"inspect", model}), 0) << errors;
  EXPECT_THAT(out,
              ::testing::AllOf(HasSubstr("1 parameters"), HasSubstr("3 multiply"), ::testing::Not(HasSubstr("cut"))));
  ASSERT_EQ(run({"inspect", "--full", model}), 0) << errors;
  EXPECT_THAT(out, HasSubstr("cut"));
  const std::string odd = onnx::model(onnx::input("x", {-1}) + onnx::node("Odd", {"x"}, {"y"}) + onnx::output("y"));
  EXPECT_EQ(run({"inspect", folder.write("odd.onnx", odd)}), 1);
  EXPECT_THAT(out, ::testing::AllOf(HasSubstr("\"x\"  float32 [-1]"), HasSubstr("1 Odd")));
  EXPECT_THAT(errors, HasSubstr("the op \"Odd\""));
}

TEST_F(CommandLine, TakesInputsFromOneFileAndComparesResults) {
  const std::string inputs = folder / "in.npz";
  save_npz(inputs, {{"x", array({1.0, 2.0})}});
  for (const auto& [expected, status, shown] : {std::tuple{array({3.0, 12.001}), 0, "agrees"},
                                                {array({3.0, 12.5}), 3, "1 of 2"},
                                                {array({3.0, std::nan("")}), 3, "1 of 2"},
                                                {array({3.0}), 3, "not float64 [1]"}}) {
    save_npz(saved, {{"y", expected}});
    EXPECT_EQ(run({"run", model, "--input", inputs, "--expect", saved}), status) << errors;
    EXPECT_THAT(out, HasSubstr(shown));
  }
}

TEST_F(CommandLine, TimesAModelByOp) {
  ASSERT_EQ(run({"bench", model, "--shape", "x=5", "--runs", "3", "--threads", "3"}), 0) << errors;
  for (const char* shown : {"float64 [5]", "of 3 runs on 3 threads", "%  "}) EXPECT_THAT(out, HasSubstr(shown));
}

TEST_F(CommandLine, ListsEveryMemberAndConvertsNoneThatWouldChange) {
  const auto retyped = [&](const std::string& name, const std::string& from, const std::string& to) {
    std::string bytes = folder.read(name);
    return folder.write(name, bytes.replace(bytes.find(from), from.size(), to)).string();
  };
  const auto with_type = [&](const std::string& name, const std::string& type) {
    const std::string header = R"({"a":{"dtype":"U8","shape":[1],"data_offsets":[0,1]},"b":{"dtype":")" + type +
                               R"(","shape":[2],"data_offsets":[1,3]}})";
    return folder.write(name, little_endian(header.size(), 8) + header + "123").string();
  };
  const std::pair<std::string, std::string> cases[] = {
      {with_type("narrow.safetensors", "F8_E5M2"), "\"a\"  uint8 [1]\n\"b\"  F8_E5M2 [2]\n"},
      {with_type("later.safetensors", "Q3"), "\"a\"  uint8 [1]\n\"b\"  the unknown dtype \"Q3\" [2]\n"},
      {folder.write("index.json", R"({"weight_map": {"b": "narrow.safetensors"}})"), "\"b\"  F8_E5M2 [2]\n"},
      {retyped("my x.npy", "<f8", "<U2"), "\"my x\"  strings ('U2') [2]\n"}};
  for (const auto& [path, listing] : cases) {
    EXPECT_EQ(run({"inspect", path}), 0) << errors;
    EXPECT_EQ(out, listing);
    EXPECT_EQ(run({"convert", path, saved}), 1);
    EXPECT_THAT(errors, HasSubstr("cannot be copied unchanged"));
    EXPECT_FALSE(std::filesystem::exists(saved));
  }
  ASSERT_EQ(run({"convert", folder.write("index.json", R"({"weight_map": {"a": "later.safetensors"}})"), saved}), 0)
      << errors;
  EXPECT_THAT(load_npz(saved).at("a"), Are({'1'}));
}

}  // namespace
}  // namespace ndtape::test
