#include "shared_runtime.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <thread>

#include "backend/search.h"
#include "core/file.h"
#include "cpython.h"
#include "runtime/counters.h"

namespace kjit::python {
namespace {

// Messages wait here for a thread that has the GIL. A worker that took the GIL itself would deadlock with
// os.fork, which holds it while waiting for the worker.
struct Message {
  std::string text;
  Message* earlier;
};
std::atomic<Message*> newest_message{nullptr};

void queue_message(void* /*context*/, kj_log_level /*level*/, const char* text) {
  auto* message = new Message{text, newest_message.load()};
  while (!newest_message.compare_exchange_weak(message->earlier, message)) {
  }
}

void deliver(Message* newest) {
  if (newest == nullptr) return;
  const std::unique_ptr<Message> message(newest);
  deliver(message->earlier);
  nb::module_::import_("logging").attr("getLogger")("kernjit").attr("warning")(decoded(message->text));
}

std::shared_ptr<kj_runtime>& current_runtime() {
  static auto* const runtime = new std::shared_ptr<kj_runtime>;
  return *runtime;
}

thread_local std::shared_ptr<kj_runtime>* thread_runtime = nullptr;

// Destroying it completes its recording. A daemon thread's launch gets a moment to let go of it; a compile
// does not.
void end_runtime() {
  for (int waits = 0; waits < 100 && current_runtime().use_count() > 1; ++waits) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  current_runtime().reset();
}

nb::dict counters() {
  kj_counters values;
  kj_counters_init(&values);
  call_runtime(kj_runtime_counters, &values);
  nb::dict named;
  for (const auto& [name, member] : kCounterNames) named[name] = values.*member;
  return named;
}

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    set_python_error(error);
  }
}

}  // namespace

void start_runtime(kj_settings settings) {
  settings.struct_size = sizeof settings;
  // KERNJIT_LOG asks for stderr, as it does in C.
  if (environment("KERNJIT_LOG").empty()) settings.log = queue_message;
  kj_runtime* created = nullptr;
  const kj_status status = kj_runtime_create(&settings, &created);
  if (status == KJ_OK) current_runtime().reset(created, kj_runtime_destroy);
  finish(status);
}

std::shared_ptr<kj_runtime>* replace_for_thread(std::shared_ptr<kj_runtime>* runtime) {
  return std::exchange(thread_runtime, runtime);
}

std::shared_ptr<kj_runtime> shared_runtime() {
  if (thread_runtime != nullptr) return *thread_runtime;
  if (!current_runtime()) start_runtime({});
  return current_runtime();
}

void finish(kj_status status) {
  if (status == KJ_OK && newest_message.load(std::memory_order_relaxed) == nullptr) return;
  const std::string failure = status == KJ_OK ? "" : kj_last_error();
  deliver(newest_message.exchange(nullptr));
  if (status != KJ_OK) throw Error(status, failure);
}

void bind_runtime(nb::module_& module) {
  nb::register_exception_translator(translate_error);
  search_also(nb::cast<std::vector<std::string>>(
      nb::module_::import_("kernjit._wheels").attr("nvrtc_directories")()));
  stop_calls_at_exit(end_runtime);

  module.def(
      "freeze", [] { call_runtime(kj_runtime_freeze); },
      "From now on no op compiles or loads on its caller's thread.");
  module.def(
      "wait", [] { call_runtime(kj_runtime_wait); },
      "Returns once the background worker has nothing left to do.");
  module.def("counters", counters, "The runtime's launches, compiles and cache hits so far.");
}

}  // namespace kjit::python
