#include "cairn/models/model_file.h"

#include "cairn/config/python_name.h"
#include "cairn/core/hash.h"
#include "cairn/core/log.h"

namespace cairn {

// It is not called model.pt2, because its weights are those from before training.
Path kept_model_file(const Path& folder, const Config& config) {
  return folder / Path(cat("architecture-", config.model.script_hash.value_or(""),
                           config.model.name == kExportedName ? ".pt2" : ".pt"))
                      .filename();
}

void distrust_code(Config& config) {
  config.origins.erase("model.name");
  config.origins.erase("model.script");
  distrust_python(config);
}

void require_named_if_code(const Config& config) {
  if (config.model.name != kTorchScriptName || config.is_set("model.script")) return;
  refuse("this model is TorchScript, which is a program, so Cairn runs it only if you name it; ",
         "if you trust it, add --set model.script=", config.model.script.value_or("FILE"));
}

std::string hash_model_file(const Config& config) {
  const Path path = config.model.script.value_or("");
  if (!standard_file_system().is_file(path)) {
    config.refuse_key("model.script", "must name a file that ",
                      config.model.name == kExportedName ? "cairn.save_model" : "torch.jit.save",
                      " wrote", path.empty() ? "" : cat(", and ", path, " is not a file"));
  }
  return hash_file(*standard_file_system().open(path));
}

Path checked_model_file(const Config& config) {
  if (hash_model_file(config) != config.model.script_hash) {
    config.refuse_key("model.script", "(", config.model.script.value(),
                      ") is not the file that this run has on rank 0 or was trained with");
  }
  return config.model.script.value();
}

std::string find_damage_in_model_file(FileSystem& files, const Config& config, const Path& folder) {
  if (!config.model.script) return "";
  const Path kept = kept_model_file(folder, config);
  if (!files.is_file(kept)) return cat(kept, " is missing");
  return hash_file(*files.open(kept)) == config.model.script_hash
             ? ""
             : cat(kept, " does not match its checksum");
}

void keep_model_file(FileSystem& files, const Config& config, const Path& folder) {
  const std::string damage = find_damage_in_model_file(files, config, folder);
  if (damage.empty()) return;
  if (files.exists(kept_model_file(folder, config))) log::warn(damage, ", so it is copied again");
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
