#include "offline/process_pool.h"

#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <list>

#include "core/file.h"
#include "core/text.h"

namespace kjit {
namespace {

// One packet, whose first byte says how the job went. A longer compiler log is cut.
constexpr size_t kMaxReplyBytes = 32768;
constexpr char kJobSucceeded = '+';
constexpr char kJobFailed = '-';

using Clock = std::chrono::steady_clock;
using Job = std::function<std::string(size_t)>;

[[noreturn]] void serve_jobs(int socket, const Job& job) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  size_t index = 0;
  while (TEMP_FAILURE_RETRY(recv(socket, &index, sizeof index, 0)) == sizeof index) {
    std::string reply;
    try {
      reply = kJobSucceeded + job(index);
    } catch (const std::exception& error) {
      reply = kJobFailed + std::string(error.what());
    }
    TEMP_FAILURE_RETRY(send(socket, reply.data(), std::min(reply.size(), kMaxReplyBytes), MSG_NOSIGNAL));
  }
  _exit(0);  // the exit handlers and buffered output are the parent's
}

class WorkerProcess {
 public:
  explicit WorkerProcess(const Job& job) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
      fail_on_path("start", "a worker");
    }
    socket_ = FileDescriptor(ends[0]);
    const FileDescriptor other_end(ends[1]);
    pid_ = fork();
    if (pid_ < 0) fail_on_path("start", "a worker");
    if (pid_ != 0) return;
    socket_ = FileDescriptor();
    serve_jobs(other_end.get(), job);
  }
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess() {
    if (alive()) end();
  }

  [[nodiscard]] int socket() const { return socket_.get(); }
  [[nodiscard]] size_t job() const { return job_; }
  [[nodiscard]] bool alive() const { return pid_ > 0; }

  [[nodiscard]] bool has_outlasted(std::chrono::milliseconds patience) const {
    return Clock::now() - started_ > patience;
  }

  void start(size_t job) {
    job_ = job;
    started_ = Clock::now();
    TEMP_FAILURE_RETRY(send(socket(), &job, sizeof job, MSG_NOSIGNAL));
  }

  // A worker whose job failed is ended: a GPU's context may not have survived it.
  JobResult collect() {
    std::string reply(kMaxReplyBytes, '\0');
    const ssize_t length = TEMP_FAILURE_RETRY(recv(socket(), reply.data(), reply.size(), MSG_DONTWAIT));
    const bool hung = length < 0 && errno == EAGAIN;
    if (length > 0 && reply[0] == kJobSucceeded) return {false, reply.substr(1, length - 1)};
    const int status = end();
    if (length > 0) return {true, reply.substr(1, length - 1)};
    if (hung) return {true, "it took too long, and its worker was killed"};
    return {true, WIFSIGNALED(status) ? format("its worker crashed: {}", strsignal(WTERMSIG(status)))
                                      : format("its worker exited with status {}", WEXITSTATUS(status))};
  }

 private:
  // One that has ended by itself keeps its own status.
  int end() {
    int status = 0;
    kill(pid_, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(pid_, &status, 0));
    pid_ = 0;
    return status;
  }

  FileDescriptor socket_;
  pid_t pid_ = 0;
  size_t job_ = 0;
  Clock::time_point started_;
};

}  // namespace

void run_in_processes(size_t count, const PoolLimits& limits, const Job& job,
                      const std::function<void(size_t, const JobResult&)>& done) {
  constexpr int kPollMilliseconds = 100;
  std::list<WorkerProcess> workers;
  size_t next = 0;
  const auto has_work = [&] { return next < count && Clock::now() < limits.deadline; };
  while (has_work() || !workers.empty()) {
    while (has_work() && workers.size() < limits.workers) workers.emplace_back(job).start(next++);

    std::vector<pollfd> sockets;
    for (const WorkerProcess& worker : workers) sockets.push_back({worker.socket(), POLLIN, 0});
    if (TEMP_FAILURE_RETRY(poll(sockets.data(), sockets.size(), kPollMilliseconds)) < 0) {
      fail_on_path("wait for", "the workers");
    }

    auto following = workers.begin();
    for (const pollfd& socket : sockets) {
      const auto worker = following++;
      if (socket.revents == 0 && !worker->has_outlasted(limits.patience)) continue;
      done(worker->job(), worker->collect());
      if (worker->alive() && has_work()) {
        worker->start(next++);
      } else {
        workers.erase(worker);
      }
    }
  }
}

size_t usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

}  // namespace kjit
