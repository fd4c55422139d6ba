#pragma once

// The files that the command line reads and writes, each known by its extension.

#include <string>
#include <vector>

#include "formats/members.hpp"
#include "ndtape/io/import.hpp"

namespace ndtape::cli {

bool is_array_file(const std::string& path);
bool is_graph_file(const std::string& path);

/// The options are for a model that is imported.
Graph load_model(const std::string& path, const ImportOptions& options);

/// The one array of a .npy file is named after the file.
NamedArrays load_arrays(const std::string& path);
detail::Members list_members(const std::string& path);

/// Refuses a path that names no array format, or one that cannot hold so many arrays.
void check_array_destination(const std::string& path, std::size_t count);
void save_arrays(const std::string& path, const NamedArrays& arrays);

/// Refuses a member that would be lost or change its type. Keeps the metadata, where both files can hold it.
void convert_arrays(const std::string& from, const std::string& to);

}  // namespace ndtape::cli
