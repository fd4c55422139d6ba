#include <cstdio>
#include <exception>

#include <CLI/CLI.hpp>

#include "cli/commands.hpp"
#include "cli/files.hpp"
#include "ndtape/core/error.hpp"
#include "ndtape/core/runtime_info.hpp"
#include "ndtape/core/threads.hpp"

namespace {

namespace cli = ndtape::cli;

constexpr int success = 0, refusal = 1, wrong_usage = 2, failed_check = 3;

CLI::Option* add_list(CLI::App& command, const char* name, std::vector<std::string>& list, const char* type,
                      const char* description) {
  return command.add_option(name, list, description)->type_name(type)->allow_extra_args(false);
}

std::string check_source(const std::string& text) {
  return text.find('=') != std::string::npos || cli::is_array_file(text) ? ""
                                                                         : "it must be NAME=FILE, or an array file";
}

void add_shapes(CLI::App& command, cli::Request& request, const char* description) {
  add_list(command, "--shape", request.shapes, "NAME=SIZE,...", description)->check([](const std::string& text) {
    return text.find('=') == std::string::npos ? "it must be NAME=SIZE,SIZE..." : "";
  });
}

CLI::App* add_model_command(CLI::App& app, const char* name, const char* description, cli::Request& request) {
  CLI::App* command = app.add_subcommand(name, description);
  command->add_option("MODEL", request.model, "An .onnx, .pb or .ndtape file")->required();
  add_list(*command, "--input,--inputs", request.inputs, "[NAME=]FILE",
           "An input from an array file, or without a name all that the file holds")
      ->check(check_source);
  command->add_option_function<int>("--threads", ndtape::set_num_threads, "How many threads ops may use")
      ->check(CLI::Range(1, 4096));
  return command;
}

void add_save(CLI::App& command, cli::Request& request) {
  command.add_option("--save", request.save, "Writes the results to an .npz, .safetensors or .npy file")
      ->type_name("FILE");
}

int parse_and_run(int argc, char** argv) {
  CLI::App app("Runs, differentiates, checks and converts models and array files.", "ndtape");
  app.set_version_flag("--version", [] { return "ndtape " + ndtape::runtime_info().version; });
  app.footer("Status: 0 success, 1 a refusal, 2 wrong usage, 3 a failed check or comparison.");
  app.require_subcommand(1);
  cli::Request request;
  std::string of;
  bool full = false;
  int status = success;

  CLI::App* run = add_model_command(app, "run", "Prints or saves a model's results", request);
  const char* const outputs = "A result to give; by default the model's outputs";
  add_list(*run, "--output", request.outputs, "NAME", outputs);
  add_save(*run, request);
  add_list(*run, "--expect", request.expected, "[NAME=]FILE", "Compares results with these arrays")
      ->check(check_source);
  run->add_option("--rtol", request.rtol, "The relative tolerance for floats")
      ->check(CLI::NonNegativeNumber)
      ->capture_default_str();
  run->add_option("--atol", request.atol, "The absolute tolerance for floats")
      ->check(CLI::NonNegativeNumber)
      ->capture_default_str();
  run->callback([&] { status = cli::run(request) ? success : failed_check; });

  CLI::App* bench = add_model_command(app, "bench", "Times a model, as a whole and by op", request);
  add_list(*bench, "--output", request.outputs, "NAME", outputs);
  add_shapes(*bench, request, "The shape for an input that is made up");
  bench->add_option("--runs", request.runs, "How many runs to time; by default about two seconds' worth")
      ->check(CLI::Range(1, 10'000'000));
  bench->callback([&] { cli::bench(request); });

  CLI::App* grad =
      add_model_command(app, "grad", "Gives the gradients of a result's sum, by input and weight", request);
  grad->add_option("--of", of, "The result to differentiate")->type_name("NAME")->required();
  add_save(*grad, request);
  grad->callback([&] {
    request.outputs = {of};
    cli::grad(request);
  });

  CLI::App* check = add_model_command(app, "check", "Holds a model's gradients against numerical ones", request);
  add_list(*check, "--of", request.outputs, "NAME", "A result to check; by default the model's floating outputs");
  check->add_option("--order", request.order, "The highest order of derivative")->check(CLI::Range(1, 8));
  check->add_option("--seed", request.seed, "Chooses the upstream gradients and the directions");
  check->callback([&] { status = cli::check(request) ? success : failed_check; });

  CLI::App* inspect = app.add_subcommand("inspect", "Sums up a model, or lists what an array file holds");
  inspect->add_option("FILE", request.model, "A model, an .npy, .npz or .safetensors file, or a shard index")
      ->required();
  inspect->add_flag("--full", full, "Also lists every value of a model");
  inspect->callback([&] { cli::inspect(request.model, full); });

  CLI::App* convert =
      app.add_subcommand("convert", "Converts between array formats, or a model to .onnx, .ndtape or its weights");
  convert->add_option("IN", request.model, "The file to read")->required();
  convert->add_option("OUT", request.save, "The file to write, in the format that its extension names")->required();
  add_list(*convert, "--output", request.outputs, "NAME", "A result to keep; by default the model's outputs");
  add_shapes(*convert, request,
             "A more exact shape for an input or a result in the .onnx file, with -1 for a free size");
  convert->callback([&] { cli::convert(request); });

  app.add_subcommand("ops", "Lists the ops")->callback(cli::ops);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? success : wrong_usage;
  }
  if (std::fflush(stdout) != 0) ndtape::detail::refuse("cannot write to the standard output");
  return status;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return parse_and_run(argc, argv);
  } catch (const ndtape::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
  } catch (const std::exception& error) {
    std::fprintf(stderr, "ndtape: %s\n", error.what());
  }
  return refusal;
}
