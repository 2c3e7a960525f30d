#include "cache/directory.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "core/error.h"
#include "core/hash.h"

namespace kjit {
namespace {

constexpr std::string_view kEntrySuffix = ".kjit";
constexpr const char* kLocksName = "/kernjit.locks";
constexpr const char* kUsageName = "/kernjit.usage";
constexpr size_t kShardLength = 2;
constexpr uint64_t kUsageUnit = 1024;
// Never world-writable, whatever the umask: entries are code.
constexpr mode_t kEntryMode = 0664;
constexpr mode_t kEntryDirectoryMode = 0775;
// No write takes this long, even between machines whose clocks differ a little.
constexpr std::chrono::hours kAbandonedAfter{1};

bool is_hex(std::string_view name, size_t length) {
  return name.size() == length && name.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool starts_like_entry(std::string_view name) {
  return is_hex(name.substr(0, kDigestLength), kDigestLength) &&
         name.substr(kDigestLength).starts_with(kEntrySuffix);
}

bool is_entry_name(std::string_view name) {
  return starts_like_entry(name) && name.size() == kDigestLength + kEntrySuffix.size();
}

// Links are not followed: what they lead to is not the cache's own.
std::optional<struct stat> own_status(const std::string& path, mode_t type) {
  struct stat status{};
  if (lstat(path.c_str(), &status) != 0 || (status.st_mode & S_IFMT) != type) return std::nullopt;
  return status;
}

std::vector<std::string> hex_subdirectories(const std::string& path, size_t length) {
  std::vector<std::string> found;
  for (const std::string& name : list_directory(path)) {
    std::string child = format("{}/{}", path, name);
    if (is_hex(name, length) && own_status(child, S_IFDIR)) found.push_back(std::move(child));
  }
  return found;
}

uint64_t usage_units(uint64_t bytes) { return (bytes + kUsageUnit - 1) / kUsageUnit; }

FileDescriptor open_usage(const std::string& directory) {
  const std::string path = directory + kUsageName;
  return FileDescriptor(
      open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOFOLLOW, kEntryMode));
}

// Appending needs no lock. The total is unknown if nothing was counted before, as in a copied directory.
// It can drift, when an entry is replaced or a network file system loses an append; each prune resets it.
std::optional<uint64_t> add_usage(const std::string& directory, uint64_t bytes) {
  const FileDescriptor usage = open_usage(directory);
  const std::string units(usage_units(bytes), '\0');
  if (write(usage.get(), units.data(), units.size()) < 0) return std::nullopt;
  const auto total = static_cast<uint64_t>(std::max<off_t>(lseek(usage.get(), 0, SEEK_END), 0));
  return total > units.size() ? std::optional(total * kUsageUnit) : std::nullopt;
}

}  // namespace

std::string CacheDirectory::path_of(const std::string& key, const std::string& compiler_identity) const {
  return format("{}/{}/{}/{}{}", path_, key.substr(0, kShardLength), key, compiler_identity, kEntrySuffix);
}

std::vector<std::string> CacheDirectory::bookkeeping_files() const {
  return {path_ + kLocksName, path_ + kUsageName};
}

std::vector<std::string> CacheDirectory::compilers_of(const std::string& key) const {
  std::vector<std::string> identities;
  for (const std::string& name : list_directory(parent_of(path_of(key, "")))) {
    if (is_entry_name(name)) identities.push_back(name.substr(0, kDigestLength));
  }
  return identities;
}

Entry CacheDirectory::read(const std::string& file) const {
  if (!is_file(file)) refuse("it is not a file");
  Entry entry = decode_entry(read_file(file, kMaxEntryBytes));
  if (file != path_of(entry.key, entry.compiler_identity)) {
    refuse("it holds another kernel than its path says");
  }
  return entry;
}

void CacheDirectory::write(const Entry& entry, uint64_t max_bytes) const {
  const std::string file = path_of(entry.key, entry.compiler_identity);
  const std::string bytes = encode_entry(entry);
  const auto attempt = [&] {
    make_directories(parent_of(file), kEntryDirectoryMode);
    replace_file(file, bytes, kEntryMode);
  };
  try {
    attempt();
  } catch (const Error&) {
    attempt();  // another process's eviction may have taken the directory away in between
  }

  const std::optional<uint64_t> total = add_usage(path_, bytes.size());
  if (!total) {
    prune(max_bytes);
  } else if (*total > max_bytes) {
    prune(max_bytes / 10 * 9);  // with room to spare, so that many writes share the cost of one scan
  }
}

FileLock CacheDirectory::lock(const std::string& key, std::chrono::milliseconds patience) const {
  // Seven digits, because some network file systems take only 31-bit offsets.
  return {path_ + kLocksName, std::stoll(key.substr(0, 7), nullptr, 16), patience};
}

// From the top, since any of the three names may be the one that was missing.
void CacheDirectory::revalidate(const std::string& key) const {
  const std::string entries = parent_of(path_of(key, ""));
  for (const std::string& directory : {path_, parent_of(entries), entries}) revalidate_directory(directory);
}

std::vector<StoredFile> CacheDirectory::scan() const {
  std::vector<StoredFile> files;
  for (const std::string& shard : hex_subdirectories(path_, kShardLength)) {
    for (const std::string& key : hex_subdirectories(shard, kDigestLength)) {
      for (const std::string& name : list_directory(key)) {
        const bool partial = starts_like_entry(name) && name.ends_with(kPartialSuffix);
        const std::string file = format("{}/{}", key, name);
        const auto status = own_status(file, S_IFREG);
        if (!status || !(partial || is_entry_name(name))) continue;
        const auto used = std::chrono::system_clock::from_time_t(status->st_mtim.tv_sec) +
                          std::chrono::nanoseconds(status->st_mtim.tv_nsec);
        files.push_back({file, static_cast<uint64_t>(status->st_size), used, partial});
      }
    }
  }
  return files;
}

Removed CacheDirectory::prune(uint64_t max_bytes) const {
  std::vector<StoredFile> files = scan();
  std::sort(files.begin(), files.end(),
            [](const auto& a, const auto& b) { return a.last_used > b.last_used; });
  Removed removed;
  uint64_t seen_bytes = 0;
  uint64_t kept_units = 0;
  for (const StoredFile& file : files) {
    if (!file.partial) seen_bytes += file.bytes;
    const bool stale = file.partial ? std::chrono::system_clock::now() - file.last_used > kAbandonedAfter
                                    : seen_bytes > max_bytes;
    if (!stale && max_bytes != 0) {
      kept_units += usage_units(file.bytes);
    } else if (remove(file.path)) {
      removed += {1, file.bytes};
    }
  }
  if (!files.empty()) std::ignore = ftruncate(open_usage(path_).get(), static_cast<off_t>(kept_units));
  return removed;
}

bool CacheDirectory::remove(const std::string& file) {
  const bool removed = unlink(file.c_str()) == 0;
  if (!removed && errno != ENOENT && errno != ESTALE) fail_on_path("remove", file);
  rmdir(parent_of(file).c_str());  // which fails, as it should, while other files are in it
  return removed;
}

}  // namespace kjit
