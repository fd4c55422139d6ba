#pragma once

#include <string>

namespace ndtape::cli {

/// Prints a model's inputs, outputs, sizes and ops on about one screen, or with `full` every value too. Of a model that
/// cannot be imported it prints what the file itself says, and then refuses it.
void print_model(const std::string& path, bool full);

}  // namespace ndtape::cli
