#include "cairn/commands/data_config.h"

#include "cairn/config/reader.h"
#include "cairn/setup/load_config.h"
#include "cairn/tasks/tasks.h"

namespace cairn {

Config config_for_data(FileSystem& files, ConfigSource source,
                       const std::vector<std::string>& forced) {
  if (!source.config_file) {
    Config given;
    apply_overrides(given, source.overrides);
    source.overrides.insert(source.overrides.begin(),
                            "model.name=" + find_task(given).default_model);
  }
  source.overrides.insert(source.overrides.end(), forced.begin(), forced.end());
  return load_config(files, source);
}

}  // namespace cairn
