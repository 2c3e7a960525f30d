// What kernjit.torch.trace needs: calls that are checked and listed, but not run.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <nlohmann/json.hpp>

#include "bindings.h"
#include "capi/boundary.h"
#include "ops/expression/expression.h"
#include "ops/registry.h"

namespace kjit::python {
namespace {

class Tracer {
 public:
  // With the shared runtime's tables, which pick the form of prepared weights.
  explicit Tracer(const std::optional<std::string>& target)
      : trace_{target ? parse_target(*target) : find_device(parse_device("default")).target()} {
    Settings settings = shared_runtime()->settings();
    settings.record.clear();
    runtime_ = std::make_shared<kj_runtime>(std::move(settings), all_ops());
    runtime_->trace_into(trace_);
  }
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;

  [[nodiscard]] const std::string& arch() const { return trace_.target.arch; }

  nb::object run(nb::handle function) {
    const ExitGuard guard;
    std::shared_ptr<kj_runtime>* const before = replace_for_thread(&runtime_);
    nb::object result = nb::steal(PyObject_CallNoArgs(function.ptr()));
    replace_for_thread(before);
    if (!result.is_valid()) throw nb::python_error();
    return result;
  }

  std::vector<std::string> take_problems() {
    std::vector<std::string> texts;
    for (const Problem& problem : std::exchange(trace_.problems, {}))
      texts.push_back(problem_json({problem, problem}).dump());
    return texts;
  }

 private:
  Trace trace_;
  std::shared_ptr<kj_runtime> runtime_;
};

std::string completed_workload(std::string text) {
  return workload_text(merge_ranges(read_workload(JsonNode::parse(std::move(text), "the trace"), all_ops())));
}

std::string expression_file(int32_t id, bool is_epilogue) {
  const kj_expression& expression = is_epilogue ? find_epilogue(id) : find_expression(id);
  Json file{{"format", 1}};
  for (const auto& [key, text] : {std::pair("score_mod", expression.score),
                                  {"mask_mod", expression.mask},
                                  {"epilogue", expression.epilogue}}) {
    if (!text.empty()) file[key] = text;
  }
  file["arguments"] = expression.argument_names;
  file["tensors"] = Json::array();
  for (const TensorDeclaration& tensor : expression.tensors) file["tensors"].push_back(tensor.text());
  return to_text(file);
}

}  // namespace

void bind_tracing(nb::module_& module) {
  nb::class_<Tracer>(module, "Trace", "Lists the problems of calls in place of running them.")
      .def(nb::init<const std::optional<std::string>&>(), "target"_a.none())
      .def_prop_ro("arch", &Tracer::arch)
      .def("run", &Tracer::run, "function"_a, "Calls it. Meanwhile this thread's ops touch no memory.")
      .def("take_problems", &Tracer::take_problems, "Those seen since the last time, each as JSON.");
  module.def("expression_file", expression_file, "id"_a, "is_epilogue"_a,
             "What --expression takes, for an id in a problem.");
  module.def("completed_workload", completed_workload, "text"_a,
             "The same workload with every field stated, and one range for each set of compiled fields.");
}

}  // namespace kjit::python
