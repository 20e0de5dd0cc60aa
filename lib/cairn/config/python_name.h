#pragma once

#include "cairn/config/config.h"

namespace cairn {

/// Something that a Python file defines, which a config gives as `FILE.py:NAME`.
struct PythonName {
  /// Returns nothing for a text of another form.
  static std::optional<PythonName> parse(const std::string& text);
  /// Does the same for the value of a key that takes nothing else, and refuses another form.
  static PythonName of_key(const Config& config, const char* key, const std::string& text);

  std::string text() const { return file + ":" + name; }
  Json to_json() const { return {{"file", file}, {"name", name}}; }

  std::string file;
  std::string name;
};

/// For a config that is stored data. Its Python files then do not count as named by the user.
void distrust_python(Config& config);

/// Refuses a Python file that the user has not named in any key.
void require_named(const Config& config, const std::string& file);
/// Does so for each file of the config's.
void require_all_named(const Config& config);

}  // namespace cairn
