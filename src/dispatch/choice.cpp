#include "dispatch/choice.h"

#include "core/text.h"

namespace kjit {

std::string Variant::why_missing_on(const Target& target) const {
  return format("{} has no {}", target.arch, needs.name);
}

std::string describe(const Choice& choice) {
  std::string text(choice.variant->name);
  for (const Field& param : choice.variant->params) {
    if (choice.params[param.slot] != kUnset) text += format(" {}={}", param.name, choice.params[param.slot]);
  }
  return text;
}

}  // namespace kjit
