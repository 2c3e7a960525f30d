// The pieces that several subcommands print.
#pragma once

#include "commands.h"
#include "dispatch/field_json.h"

namespace kjit::cli {

// Columns padded to their widest cell. The first row is the heading.
std::string table_text(const std::vector<std::vector<std::string>>& rows);

// To stderr, so that it shows beside --json too.
void warn(const std::string& message);

// Redraws a bar on stderr if that is a terminal, and erases it once done reaches total.
void show_progress(size_t done, size_t total);

}  // namespace kjit::cli
