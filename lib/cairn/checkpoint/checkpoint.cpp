#include "cairn/checkpoint/checkpoint.h"

#include "cairn/core/hash.h"
#include "cairn/formats/safetensors.h"
#include "cairn/launch/watchdog.h"

namespace cairn {
namespace {

constexpr uint64_t kMaxManifestBytes = uint64_t{64} << 20U;

// The manifest's first field is a checksum of all the text after it.
constexpr std::string_view kSealStart = "{\n  \"checksum\": \"";
constexpr size_t kSealDigits = 16;

std::string seal_of(std::string_view text) {
  return hash_hex(text.substr(kSealStart.size() + kSealDigits));
}

/// Sets the manifest's checksum, and returns its text.
std::string seal(Json& manifest) {
  manifest["checksum"] = std::string(kSealDigits, '0');
  std::string text = manifest.dump(2) + "\n";
  manifest["checksum"] = seal_of(text);
  return text.replace(kSealStart.size(), kSealDigits, manifest["checksum"].get<std::string>());
}

bool is_file_record(const Json& record) {
  return record.is_object() && record.value("bytes", Json()).is_number_unsigned() &&
         record.value("xxh3", Json()).is_string();
}

void require_finite(const StateList& state, int64_t step) {
  for (const StatePart& part : state) {
    for (const NamedTensor& named : part.state->tensors()) {
      if (is_finite(named.tensor)) continue;
      throw UnsoundStateError(cat(
          "step ", step, " was not saved, because ", named.name, " in the ", part.name,
          " is not finite; earlier checkpoints are intact, so resume with a lower optimizer.lr or "
          "with train.clip_grad"));
    }
  }
}

Json write_tensor_file(FileSystem& files, const Path& path, const NamedTensors& tensors) {
  const auto file = files.write(path, 0);
  Hasher hasher;
  uint64_t bytes = 0;
  write_safetensors(tensors, [&](std::string_view piece) {
    hasher.add(piece);
    file->append(piece);
    bytes += piece.size();
    kick_watchdog();
  });
  file->sync();
  return {{"bytes", bytes}, {"xxh3", hasher.hex()}};
}

/// Empty if the file is as recorded.
std::string find_damage(FileSystem& files, const Path& path, const Json& record) {
  if (!files.is_file(path)) return cat(path, " is missing");
  const auto file = files.open(path);
  if (file->size() != record.at("bytes")) {
    return cat(path, " has ", file->size(), " bytes and should have ", record.at("bytes"));
  }
  Hasher hasher;
  for_each_block(*file, file->size(), [&hasher](std::string_view block) {
    hasher.add(block);
    kick_watchdog();
  });
  return hasher.hex() == record.at("xxh3").get<std::string>()
             ? ""
             : cat(path, " does not match its checksum");
}

}  // namespace

uint64_t Checkpoint::bytes() const {
  uint64_t total = 0;
  for (const Json& record : manifest.at("files")) total += record.at("bytes").get<uint64_t>();
  return total;
}

Checkpoint write_checkpoint(FileSystem& files, const Path& folder, int64_t step,
                            const StateList& state, const Json& details,
                            const std::function<void()>& before_manifest) {
  require_finite(state, step);
  Json manifest = {{"checksum", nullptr},
                   {"format_version", kFormatVersion},
                   {"step", step},
                   {"files", Json::object()}};
  for (const StatePart& part : state) {
    if (const NamedTensors tensors = part.state->tensors(); !tensors.empty()) {
      manifest["files"][part.file_name()] =
          write_tensor_file(files, folder / part.file_name(), part.state->for_file(tensors));
    }
    if (Json scalars = part.state->scalars(); !scalars.is_null()) {
      manifest[part.name] = std::move(scalars);
    }
  }
  manifest.update(details);
  before_manifest();
  write_file(files, folder / kManifestName, seal(manifest));
  return {.folder = folder, .manifest = std::move(manifest)};
}

void amend_checkpoint(FileSystem& files, const Path& folder, const StateList& parts) {
  Json manifest = open_checkpoint(files, folder).manifest;
  for (const StatePart& part : parts) {
    if (Json scalars = part.state->scalars(); !scalars.is_null()) {
      manifest[part.name] = std::move(scalars);
    }
  }
  replace_file(files, folder / kManifestName, seal(manifest));
}

Checkpoint open_checkpoint(FileSystem& files, const Path& folder) {
  const Path path = folder / kManifestName;
  if (!files.is_file(path)) throw DamageError(cat(path, " is missing"));
  const std::string text = read_file(files, path, kMaxManifestBytes);
  if (!text.starts_with(kSealStart) || text.size() < kSealStart.size() + kSealDigits ||
      text.compare(kSealStart.size(), kSealDigits, seal_of(text)) != 0) {
    throw DamageError(cat(path, " does not match its checksum"));
  }
  Json manifest = parse_json(text);
  if (!manifest.is_object() || !manifest["format_version"].is_number_integer()) {
    throw DamageError(cat(path, " is not a manifest"));
  }
  if (manifest["format_version"] > kFormatVersion) {
    refuse(path, " has format version ", manifest["format_version"],
           ", and this release reads up to ", kFormatVersion, "; use a newer Cairn");
  }
  bool is_whole = manifest["step"].is_number_integer() && manifest["step"].get<int64_t>() >= 0 &&
                  manifest["files"].is_object();
  for (const Json& record : manifest["files"]) is_whole = is_whole && is_file_record(record);
  if (!is_whole) {
    throw DamageError(cat(path, " lacks its step or its list of files"));
  }
  return {.folder = folder, .manifest = std::move(manifest)};
}

Checkpoint open_verified_checkpoint(FileSystem& files, const Path& folder,
                                    const std::string& only_file) {
  Checkpoint checkpoint = open_checkpoint(files, folder);
  std::vector<std::string> damage;
  for (const auto& [name, record] : checkpoint.manifest.at("files").items()) {
    if (!only_file.empty() && name != only_file) continue;
    std::string problem = find_damage(files, folder / Path(name).filename(), record);
    if (!problem.empty()) damage.push_back(std::move(problem));
  }
  if (!damage.empty()) throw DamageError(join(damage, "; "));
  return checkpoint;
}

}  // namespace cairn
