#include "ops/user/source_text.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include "core/embedded.h"
#include "core/error.h"
#include "core/file.h"

namespace kjit::user {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxSourceBytes = 1 << 20;  // of each file
constexpr size_t kMaxExpandedBytes = 8 << 20;
constexpr size_t kMaxIncludeDepth = 64;
constexpr std::string_view kLibraryFolder = "kernjit/";

// As an editor may save it: with a byte-order mark, or with carriage returns.
std::string cleaned(std::string text, std::string_view name) {
  if (text.size() > kMaxSourceBytes) refuse("{} is above the limit of 1 MiB", name);
  if (text.find('\0') != std::string::npos) refuse("{} has null bytes; save it as UTF-8", name);
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  std::erase(text, '\r');
  return text;
}

std::string text_of(const fs::path& file) {
  return cleaned(read_file(file, kMaxSourceBytes + 1), file.string());
}

// A file's name goes between quotes, and must end there.
std::string line_mark(int line, std::string name) {
  std::ranges::replace_if(
      name,
      [](unsigned char letter) { return letter < ' ' || letter == '"' || letter == '\\' || letter == '?'; },
      '_');
  return format("#line {} \"{}\"\n", line, name);
}

// `in_comment` carries a block comment from one line to the next.
std::string without_comments(std::string_view line, bool& in_comment) {
  std::string code;
  char quote_mark = 0;
  for (size_t i = 0; i < line.size(); ++i) {
    const std::string_view rest = line.substr(i);
    if (quote_mark == 0 && rest.starts_with(in_comment ? "*/" : "/*")) {
      in_comment = !in_comment;
      code += ' ';
      ++i;
      continue;
    }
    if (in_comment) continue;
    if (quote_mark == 0 && rest.starts_with("//")) break;
    code += line[i];
    const bool separates_digits = i > 0 && std::isalnum(static_cast<unsigned char>(line[i - 1])) != 0;
    if (quote_mark == 0) {
      if (line[i] == '"' || (line[i] == '\'' && !separates_digits)) quote_mark = line[i];
    } else if (line[i] == quote_mark) {
      quote_mark = 0;
    } else if (line[i] == '\\' && rest.size() > 1) {
      code += line[++i];
    }
  }
  return code;
}

struct SourceLine {
  std::string_view text;
  bool starts_in_comment;
  bool ends_in_comment = false;
  std::string directive{};  // such as "include", or empty
  std::string operand{};
  bool is_blank = true;
};

std::vector<SourceLine> lines_of(std::string_view text) {
  constexpr std::string_view kSpace = " \t\f\v";
  std::vector<SourceLine> lines;
  bool in_comment = false;
  while (!text.empty()) {
    SourceLine& line = lines.emplace_back(SourceLine{text.substr(0, text.find('\n')), in_comment});
    text.remove_prefix(std::min(line.text.size() + 1, text.size()));
    const std::string code = without_comments(line.text, in_comment);
    line.ends_in_comment = in_comment;
    const size_t first = code.find_first_not_of(kSpace);
    line.is_blank = first == std::string::npos;
    if (line.is_blank || code[first] != '#') continue;
    const size_t name = std::min(code.find_first_not_of(kSpace, first + 1), code.size());
    const size_t end = std::min(code.find_first_not_of("abcdefghijklmnopqrstuvwxyz_", name), code.size());
    line.directive = code.substr(name, end - name);
    line.operand = code.substr(std::min(code.find_first_not_of(kSpace, end), code.size()));
    line.operand.erase(line.operand.find_last_not_of(kSpace) + 1);
  }
  return lines;
}

bool is_pragma_once(const SourceLine& line) { return line.directive == "pragma" && line.operand == "once"; }
int nesting_change(const SourceLine& line) {
  return line.directive.starts_with("if") ? 1 : line.directive == "endif" ? -1 : 0;
}

// Whether all of the file lies between `#ifndef NAME`, `#define NAME` and their `#endif`.
bool has_include_guard(std::vector<SourceLine> lines) {
  std::erase_if(lines, [](const SourceLine& line) { return line.is_blank; });
  if (lines.size() < 3 || lines[0].directive != "ifndef" || lines[1].directive != "define" ||
      lines[0].operand != lines[1].operand) {
    return false;
  }
  int depth = 0;
  return std::all_of(lines.begin(), lines.end() - 1,
                     [&](const SourceLine& line) { return (depth += nesting_change(line)) > 0; });
}

// It knows no macros, so it expands an include whatever #if surrounds it, and leaves the #if to the compiler.
class HeaderExpander {
 public:
  explicit HeaderExpander(Folders folders) : folders_(std::move(folders)) {}

  // `path` is empty for an inline source. `is_certain`: no #if but include guards surrounds this file.
  void expand(const std::string& text, const std::string& name, const fs::path& path, bool is_certain) {
    const std::vector<SourceLine> lines = lines_of(text);
    const std::string identity = path.empty() ? "" : real_path(path);
    const bool once = !open_.empty() && std::ranges::any_of(lines, is_pragma_once);
    const int guards = has_include_guard(lines) ? 1 : 0;
    if (is_certain && (once || guards != 0)) settled_.insert(identity);
    if (once) {
      const size_t number = once_numbers_.try_emplace(identity, once_numbers_.size()).first->second;
      result.text += format("#ifndef KJ_INCLUDED_{0}\n#define KJ_INCLUDED_{0}\n", number);
    }
    open_.push_back({identity, name});
    result.text += line_mark(1, name);
    int depth = 0;
    int number = 0;
    bool has_headers = false;
    for (const SourceLine& line : lines) {
      ++number;
      depth += nesting_change(line);
      const std::optional<Header> header = line.directive == "include"
                                               ? find(line.operand, path, format("{}:{}", name, number))
                                               : std::nullopt;
      if (header || is_pragma_once(line)) {
        result.text += line.starts_in_comment ? "*/\n" : "";
        if (header && !header->path.empty()) include(*header, is_certain && depth <= guards);
        result.text += line_mark(number, name) + (line.ends_in_comment ? "/*\n" : "\n");
        has_headers = true;
        continue;
      }
      // The space keeps specialize() from taking a comment's line for an include.
      result.text +=
          format("{}{}\n", line.starts_in_comment && line.text.starts_with('#') ? " " : "", line.text);
      // The compiler does not read the marks in a branch that it skips.
      const bool ends_branch = line.directive.starts_with("el") || line.directive == "endif";
      if (has_headers && ends_branch && !line.ends_in_comment && !line.text.ends_with('\\'))
        result.text += line_mark(number + 1, name);
    }
    open_.pop_back();
    if (once) result.text += "#endif\n";
  }

  SourceText result;

 private:
  struct Header {
    std::string name;
    fs::path path;  // empty for one of the library's
    std::string from;
  };
  struct OpenFile {
    std::string identity;
    std::string name;
  };

  // Nothing for a system header or an internal template, which later steps deal with.
  std::optional<Header> find(const std::string& operand, const fs::path& includer, const std::string& from) {
    const bool quoted = operand.starts_with('"');
    const size_t end = operand.find(quoted ? '"' : '>', 1);
    if ((!quoted && !operand.starts_with('<')) || end == std::string::npos)
      refuse("{}: #include takes \"name\" or <name>, and not {}", from, quote(operand));
    const std::string name = operand.substr(1, end - 1);
    if (name.starts_with(kLibraryFolder)) {
      add_library_header(name, from);
      return Header{name, {}, from};
    }
    Folders places = folders_;
    if (quoted && !includer.empty()) places.insert(places.begin(), includer.parent_path());
    for (const fs::path& place : places) {
      if (!is_file(place / name)) continue;
      if (!is_inside_folders(place / name)) refuse_outside(name, from);
      return Header{name, place / name, from};
    }
    const bool leaves = name.starts_with('/') || name.find("..") != std::string::npos;
    const auto templates = embedded_templates();
    if (quoted ? std::ranges::find(templates, name, &EmbeddedFile::name) != templates.end() : !leaves)
      return std::nullopt;
    refuse("{}: the include {} is not in {}", from, quote(name), folders_text());
  }

  void add_library_header(std::string_view name, const std::string& from) {
    Words known = names_of(embedded_templates());
    std::erase_if(known, [](std::string_view other) { return !other.starts_with(kLibraryFolder); });
    const auto found = std::ranges::find(known, name);
    if (found == known.end()) refuse("{}: {}", from, not_one_of(name, "a header of kernjit's", known));
    result.library_headers.push_back(*found);
  }

  void include(const Header& header, bool is_certain) {
    const std::string identity = real_path(header.path);
    if (const auto first = std::ranges::find(open_, identity, &OpenFile::identity); first != open_.end()) {
      refuse("{}: the include {} is circular: {} -> {}", header.from, quote(header.name),
             join(std::span(first, open_.end()), " -> ", &OpenFile::name), header.name);
    }
    if (settled_.contains(identity)) return;
    if (open_.size() > kMaxIncludeDepth || result.text.size() > kMaxExpandedBytes) {
      refuse("{}: the include {} is past the limit of {} levels or of 8 MiB in all", header.from,
             quote(header.name), kMaxIncludeDepth);
    }
    expand(text_of(header.path), header.name, header.path, is_certain);
  }

  [[nodiscard]] bool is_inside_folders(const fs::path& file) const {
    const fs::path real = real_path(file);
    return std::ranges::any_of(folders_, [&](const fs::path& folder) {
      const fs::path root = real_path(folder);
      return std::mismatch(root.begin(), root.end(), real.begin(), real.end()).first == root.end();
    });
  }

  [[noreturn]] void refuse_outside(const std::string& name, const std::string& from) const {
    refuse("{}: the include {} is outside {}", from, quote(name), folders_text());
  }

  [[nodiscard]] std::string folders_text() const {
    const auto text = [](const fs::path& folder) { return real_path(folder); };
    return format("the description's folders ({}); \"include_dirs\" names more",
                  folders_.empty() ? "none" : join(folders_, ", ", text));
  }

  Folders folders_;
  std::vector<OpenFile> open_;
  std::set<std::string> settled_;  // guarded headers that the compiler is sure to have read
  std::map<std::string, size_t> once_numbers_;
};

}  // namespace

SourceText read_source(const fs::path& file, Folders folders) {
  const std::string text = text_of(file);
  const fs::path path = fs::absolute(file);
  const auto is_own = [&](const fs::path& folder) {
    return real_path(folder) == real_path(path.parent_path());
  };
  if (std::ranges::none_of(folders, is_own)) folders.push_back(path.parent_path());
  HeaderExpander expander(std::move(folders));
  expander.expand(text, path.filename(), path, /*is_certain=*/true);
  return std::move(expander.result);
}

SourceText inline_source(std::string text, const std::string& name, Folders folders) {
  HeaderExpander expander(std::move(folders));
  expander.expand(cleaned(std::move(text), name), name, {}, /*is_certain=*/true);
  return std::move(expander.result);
}

}  // namespace kjit::user
