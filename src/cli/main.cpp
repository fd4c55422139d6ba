#include <cstdio>
#include <exception>

#include <CLI/CLI.hpp>

#include "cli/commands.hpp"
#include "ndtape/core/error.hpp"
#include "ndtape/core/runtime_info.hpp"

namespace {

namespace cli = ndtape::cli;

constexpr int success = 0, refusal = 1, wrong_usage = 2, failed_check = 3;

CLI::App* add_model_command(CLI::App& app, const char* name, const char* description, cli::Request& request) {
  CLI::App* command = app.add_subcommand(name, description);
  command->add_option("MODEL", request.model, "An .onnx, .pb or .ndtape file")->required();
  command->add_option("--input", request.inputs, "An input of the model, from an array file; one for each")
      ->type_name("NAME=FILE")
      ->allow_extra_args(false)
      ->check(
          [](const std::string& text) { return text.find('=') == std::string::npos ? "it must be NAME=FILE" : ""; });
  return command;
}

void add_save(CLI::App& command, cli::Request& request) {
  command.add_option("--save", request.save, "Writes the results to an .npz, .safetensors or .npy file")
      ->type_name("FILE");
}

int parse_and_run(int argc, char** argv) {
  CLI::App app("Runs, differentiates, checks and converts models and array files.", "ndtape");
  app.set_version_flag("--version", [] { return "ndtape " + ndtape::runtime_info().version; });
  app.footer("Status: 0 success, 1 a refusal, 2 wrong usage, 3 a failed check.");
  app.require_subcommand(1);
  cli::Request request;
  std::string of, from, to;
  int status = success;

  CLI::App* run = add_model_command(app, "run", "Prints or saves a model's results", request);
  run->add_option("--output", request.outputs, "A result to give; by default the model's outputs")
      ->type_name("NAME")
      ->allow_extra_args(false);
  add_save(*run, request);
  run->callback([&] { cli::run(request); });

  CLI::App* grad =
      add_model_command(app, "grad", "Gives the gradients of a result's sum, by input and weight", request);
  grad->add_option("--of", of, "The result to differentiate")->type_name("NAME")->required();
  add_save(*grad, request);
  grad->callback([&] {
    request.outputs = {of};
    cli::grad(request);
  });

  CLI::App* check = add_model_command(app, "check", "Holds a model's gradients against numerical ones", request);
  check->add_option("--of", request.outputs, "A result to check; by default the model's floating outputs")
      ->type_name("NAME")
      ->allow_extra_args(false);
  check->add_option("--order", request.order, "The highest order of derivative")->check(CLI::Range(1, 8));
  check->add_option("--seed", request.seed, "Chooses the upstream gradients and the directions");
  check->callback([&] { status = cli::check(request) ? success : failed_check; });

  CLI::App* inspect = app.add_subcommand("inspect", "Lists what a model or an array file holds");
  inspect->add_option("FILE", from, "A model, an .npy, .npz or .safetensors file, or a shard index")->required();
  inspect->callback([&] { cli::inspect(from); });

  CLI::App* convert = app.add_subcommand("convert", "Converts between array formats, or a model to .ndtape");
  convert->add_option("IN", from, "The file to read")->required();
  convert->add_option("OUT", to, "The file to write, in the format that its extension names")->required();
  convert->callback([&] { cli::convert(from, to); });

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
