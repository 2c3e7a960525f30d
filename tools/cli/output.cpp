#include "output.h"

#include <unistd.h>

#include <cstdio>

namespace kjit::cli {

std::string table_text(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths(rows.front().size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows) {
    for (size_t i = 0; i + 1 < row.size(); ++i) text += format("{:{}}  ", row[i], widths[i]);
    text += row.back() + "\n";
  }
  return text;
}

void warn(const std::string& message) { std::fprintf(stderr, "kernjit: warning: %s\n", message.c_str()); }

void show_progress(size_t done, size_t total) {
  constexpr size_t kBarWidth = 40;
  if (isatty(STDERR_FILENO) == 0) return;
  const std::string bar =
      format("[{:{}}] {}/{}", std::string(done * kBarWidth / total, '#'), kBarWidth, done, total);
  std::fprintf(stderr, "\r\033[K%s", done < total ? bar.c_str() : "");
}

}  // namespace kjit::cli
