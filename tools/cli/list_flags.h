// Flags that take several values. In `--template a.json b.json w.json` only the files' contents say that
// b.json is the flag's and w.json a workload, so a list goes on while the words are of its kind.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

namespace kjit::cli {

// Whether a word is a flag whose value is the next word.
using AwaitsValue = std::function<bool(const std::string& word)>;

// The words after the program's name, with a list's flag repeated before each of its values.
std::vector<std::string> repeat_list_flags(std::span<char* const> words, const AwaitsValue& awaits_value);

}  // namespace kjit::cli
