#include "scalars.h"

#include <nanobind/stl/string_view.h>

#include "cpython.h"
#include "ops/common/activation.h"

namespace kjit::python {
namespace {

int64_t read_word(Label label, nb::handle given, std::span<const std::string_view> words) {
  std::string_view word;
  if (!nb::try_cast(given, word)) refuse_value(label, given, "a str");
  if (const auto found = std::ranges::find(words, word); found != words.end()) return found - words.begin();
  const bool vowel = std::string_view("aeiou").find(label.argument.front()) != std::string_view::npos;
  refuse("{}",
         not_one_of(word, format("{} {}", vowel ? "an" : "a", label.argument), {words.begin(), words.end()}));
}

}  // namespace

void refuse_value(Label label, nb::handle given, std::string_view wanted) {
  raise_type_error("{}: {}: this {} is not {}", label.op, label.argument, nb::inst_name(given).c_str(),
                   wanted);
}

bool read_flag(Label label, nb::handle given) {
  if (!PyBool_Check(given.ptr())) refuse_value(label, given, "True or False");
  return given.ptr() == Py_True;
}

double read_real(Label label, nb::handle given) {
  double value = 0;
  if (!nb::try_cast(given, value)) refuse_value(label, given, "a number");
  return value;
}

int64_t read_integer(Label label, nb::handle given) {
  int64_t value = 0;
  if (!nb::try_cast(given, value)) refuse_value(label, given, "an int of 64 bits with a sign");
  return value;
}

void read_integers(Label label, nb::handle given, std::span<int64_t> numbers) {
  PyObject* object = given.ptr();
  const bool is_sequence =
      PySequence_Check(object) != 0 && !PyUnicode_Check(object) && !PyBytes_Check(object);
  // A tuple is taken as it is, and a list's items could change while one of them is converted.
  const nb::object items = is_sequence ? nb::steal(PySequence_Tuple(object)) : nb::object();
  if (!items.is_valid()) {
    PyErr_Clear();  // an array with no axes is a sequence that cannot be iterated
    std::ranges::fill(numbers, read_integer(label, given));
    return;
  }
  const size_t count = PyTuple_GET_SIZE(items.ptr());
  if (count == 0 || numbers.size() % count != 0) {
    std::vector<std::string> divisors;
    for (size_t n = 1; n < numbers.size(); ++n) {
      if (numbers.size() % n == 0) divisors.push_back(std::to_string(n));
    }
    refuse("{}: {}: it has {} numbers, not {} or {}", label.op, label.argument, count, join(divisors),
           numbers.size());
  }
  for (size_t i = 0; i < numbers.size(); ++i)
    numbers[i] = read_integer(label, PyTuple_GET_ITEM(items.ptr(), i % count));
}

void read_member(Label label, const Argument& row, nb::handle given, std::byte* member) {
  if (given.is_none() && !row.default_value && !row.required) return;
  if (row.count() > 1) return read_integers(label, given, {reinterpret_cast<int64_t*>(member), row.count()});
  const auto store = [&](auto value) {
    if (value == 0 && row.refuses_zero)
      refuse("{}: {}: 0 is not allowed; leave it out, or give None", label.op, label.argument);
    std::memcpy(member, &value, sizeof value);
  };
  if (row.type == Argument::Type::real) return store(read_real(label, given));
  if (std::string_view word;
      row.words.data() == kActivationWords.data() && nb::try_cast(given, word) && word.ends_with("glu")) {
    refuse("{}: activation: {} is a gated pair, which is linear's gated=True with silu, gelu or relu",
           label.op, quote(word));
  }
  store(row.words.empty() ? read_integer(label, given) : read_word(label, given, row.words));
}

}  // namespace kjit::python
