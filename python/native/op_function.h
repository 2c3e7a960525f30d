// An op as a Python function: it fills the op's C struct from the rows of its schema, and calls the C entry.
#pragma once

#include "capi/op_entries.h"
#include "outputs.h"
#include "signature.h"

namespace kjit::python {

class OpFunction {
 public:
  // Every call has the options `fixed`, as those of log_softmax do.
  OpFunction(std::string_view name, const OpEntry& entry, kj_options fixed);

  // With the arguments of a vectorcall.
  nb::object operator()(PyObject* const* arguments, size_t positional, PyObject* keywords) const;

  [[nodiscard]] const Signature& signature() const { return signature_; }
  [[nodiscard]] const std::string& doc() const { return doc_; }
  // The fields of a kernjit._schema.Function.
  [[nodiscard]] nb::dict describe() const;

 private:
  struct Result {
    size_t place;
    size_t like;
    decltype(Returned::shape) shape;
  };

  [[nodiscard]] std::string doc_of_parameters() const;

  const OpEntry* entry_;
  kj_options fixed_;
  Signature signature_;
  std::vector<Result> results_;
  uint64_t expression_inputs_ = 0;  // a bit for each such parameter
  int64_t least_width_for_workspace_ = 0;
  uint64_t padding_ = 0;  // the bit of that parameter, if read_padding_ reads it
  decltype(FunctionNotes::read_padding) read_padding_ = nullptr;
  std::string doc_;
};

}  // namespace kjit::python
