#include "cairn/config/difference.h"

namespace cairn {

std::vector<Difference> compare_configs(Config saved, Config given) {
  const std::vector<Key> before = bind_keys(saved);
  const std::vector<Key> after = bind_keys(given);
  std::vector<Difference> differences;
  for (size_t i = 0; i < before.size(); ++i) {
    const Key& key = after[i];
    if (before[i].get() == key.get()) continue;
    const auto origin = given.origins.find(key.name);
    differences.push_back(
        {.effect = key.on_resume,
         .text = cat(key.name, ": ", before[i].get().dump(), " -> ", key.get().dump(), " (",
                     origin == given.origins.end() ? "the default" : origin->second, ")"),
         .subject = key.name});
  }
  return differences;
}

}  // namespace cairn
