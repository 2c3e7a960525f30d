#include "dispatch/choice.h"

#include "core/text.h"

namespace kjit {
namespace {

std::string spell(const Choice& choice, bool with_aliases) {
  std::string text(choice.variant->name);
  for (const Field& param : choice.variant->params) {
    if (choice.params[param.slot] == kUnset) continue;
    text += format(" {}={}", with_aliases ? param.label() : param.name, choice.params[param.slot]);
  }
  return text;
}

}  // namespace

std::string Variant::why_missing_on(const Target& target) const {
  return format("{} has no {}", target.arch, needs.name);
}

std::string describe(const Choice& choice) { return spell(choice, /*with_aliases=*/true); }

std::string key_of(const Choice& choice) { return spell(choice, /*with_aliases=*/false); }

}  // namespace kjit
