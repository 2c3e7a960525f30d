#include "crash_note.h"

#include <unistd.h>

#include <array>
#include <csignal>
#include <string_view>
#include <tuple>

namespace kjit::cli {
namespace {

std::array<struct sigaction, NSIG> usual_actions;

// On return the instruction faults again.
void note_fault(int signal) {
  constexpr std::string_view kNote =
      "kernjit: crashed while checking a kernel of yours. On host, an access far outside a tensor or an "
      "integer "
      "division by zero does that: look at its indices, and at the description's ranges\n";
  std::ignore = write(STDERR_FILENO, kNote.data(), kNote.size());
  sigaction(signal, &usual_actions[signal], nullptr);
}

}  // namespace

void explain_faults() {
  struct sigaction action{};
  action.sa_handler = note_fault;
  for (const int signal : {SIGSEGV, SIGBUS, SIGFPE}) sigaction(signal, &action, &usual_actions[signal]);
}

}  // namespace kjit::cli
