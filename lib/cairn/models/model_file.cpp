#include "cairn/models/model_file.h"

#include "cairn/core/hash.h"
#include "cairn/core/log.h"

namespace cairn {

// It is not called model.pt2, because its weights are those from before training.
Path kept_model_file(const Path& folder, const Config& config) {
  return folder / Path(cat("architecture-", config.model.script_hash.value_or(""),
                           config.model.name == kExportedName ? ".pt2" : ".pt"))
                      .filename();
}

std::string hash_model_file(const Config& config) {
  const Path path = config.model.script.value_or("");
  if (!standard_file_system().is_file(path)) {
    config.refuse_key("model.script", "must name a file that ",
                      config.model.name == kExportedName ? "cairn.save_model" : "torch.jit.save",
                      " wrote", path.empty() ? "" : cat(", and ", path, " is not a file"));
  }
  const auto file = standard_file_system().open(path);
  Hasher hasher;
  for_each_block(*file, file->size(), [&hasher](std::string_view block) { hasher.add(block); });
  return hasher.hex();
}

Path checked_model_file(const Config& config) {
  if (hash_model_file(config) != config.model.script_hash) {
    config.refuse_key("model.script", "(", config.model.script.value(),
                      ") is not the file that this run has on rank 0 or was trained with");
  }
  return config.model.script.value();
}

void keep_model_file(FileSystem& files, const Config& config, const Path& folder) {
  if (!config.model.script || files.exists(kept_model_file(folder, config))) return;
  const auto original = files.open(checked_model_file(config));
  replace_file(files, kept_model_file(folder, config),
               [&](WritableFile& copy) { append_file(*original, original->size(), copy); });
}

void recover_model_file(FileSystem& files, Config& config, const Path& folder) {
  if (!config.model.script_hash || !files.is_file(kept_model_file(folder, config))) return;
  if (config.model.script && files.is_file(*config.model.script) &&
      hash_model_file(config) == config.model.script_hash) {
    return;
  }
  config.model.script = kept_model_file(folder, config);
}

}  // namespace cairn
