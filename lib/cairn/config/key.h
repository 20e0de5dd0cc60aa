#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <vector>

#include "cairn/config/config.h"

namespace cairn {

/// What a resume does when a key differs from the checkpoint's.
enum class OnResume : uint8_t {
  kFree,      ///< The weights do not depend on it.
  kReported,  ///< It describes the machine. The run goes on, but not bit for bit.
  kGuarded,   ///< It changes the run, so it needs --allow-changes.
  kFixed,     ///< The saved state would not fit.
};

enum class ValueType : uint8_t { kBoolean, kInteger, kNumber, kBytes, kWord, kPath };

/// The numbers that a key accepts.
struct Range {
  double low = 0;
  double high = std::numeric_limits<double>::infinity();
  bool excludes_low = false;
  bool excludes_high = false;
};

/// The one declaration of a config key. Parsing, printing, the reference page and the check on
/// resume all come from it.
struct Key {
  std::string name;  ///< With its section, as in "train.epochs".
  /// Other names by which files, `--set` and earlier checkpoints may call it.
  std::vector<std::string> aliases;
  std::string meaning;  ///< One or two sentences for the reference page.
  OnResume on_resume = OnResume::kGuarded;
  Json default_value;
  bool required = false;

  ValueType type = ValueType::kWord;
  bool is_list = false;
  bool may_be_list = false;          ///< It takes one value, or a list of them.
  bool is_map = false;               ///< From names to values of `type`.
  size_t list_length = 0;            ///< 0 allows any.
  Range range;                       ///< For numbers, and those in a list.
  std::vector<std::string> choices;  ///< For words. Empty if a table elsewhere has the names.
  bool may_be_null = false;
  bool may_be_auto = false;

  /// Read and write the member of the `Config` that was passed to `bind_keys`.
  std::function<Json()> get;
  std::function<void(const Json&)> set;

  /// Whether `word` is its name or one of its aliases.
  bool is_called(const std::string& word) const {
    return word == name || std::ranges::count(aliases, word) > 0;
  }
};

/// Returns all keys in the order of the reference page, with the registered ones last. They read
/// and write `config`, and must not outlive it.
std::vector<Key> bind_keys(Config& config);

/// Appends the keys of `register_key`, for `bind_keys`.
void bind_custom_keys(Config& config, std::vector<Key>& keys);

}  // namespace cairn
