#pragma once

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
  std::string meaning;
  OnResume on_resume = OnResume::kGuarded;
  Json default_value;
  bool required = false;

  ValueType type = ValueType::kWord;
  bool is_list = false;
  bool is_map = false;               ///< From names to values of `type`.
  size_t list_length = 0;            ///< 0 allows any.
  Range range;                       ///< For numbers, and those in a list.
  std::vector<std::string> choices;  ///< For words. Empty if a table elsewhere has the names.
  bool may_be_null = false;
  bool may_be_auto = false;

  /// Read and write the member of the `Config` that was passed to `bind_keys`.
  std::function<Json()> get;
  std::function<void(const Json&)> set;
};

/// All keys in the order of the reference page. They must not outlive `config`.
std::vector<Key> bind_keys(Config& config);

}  // namespace cairn
