#include "core/file_lock.h"

#include <fcntl.h>

#include <cerrno>
#include <thread>

namespace kjit {
namespace {

constexpr std::chrono::milliseconds kLockPollInterval{2};

// Unlike a classic POSIX lock, this kind belongs to the open file, so it also holds between threads.
bool set_lock(int file, int64_t slot, short type) {
  struct flock range{};
  range.l_type = type;
  range.l_whence = SEEK_SET;
  range.l_start = slot;
  range.l_len = 1;
  return fcntl(file, F_OFD_SETLK, &range) == 0;
}

}  // namespace

FileLock::FileLock(const std::string& path, int64_t slot, std::chrono::milliseconds patience)
    : file_(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666)), slot_(slot) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (file_ && !set_lock(file_.get(), slot_, F_WRLCK) && (errno == EAGAIN || errno == EACCES)) {
    timed_out_ = std::chrono::steady_clock::now() >= deadline;
    if (timed_out_) break;
    std::this_thread::sleep_for(kLockPollInterval);
  }
}

// Closing alone would leave the lock with any child forked meanwhile.
FileLock::~FileLock() {
  if (file_) set_lock(file_.get(), slot_, F_UNLCK);
}

}  // namespace kjit
