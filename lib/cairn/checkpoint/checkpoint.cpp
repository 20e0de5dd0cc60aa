#include "cairn/checkpoint/checkpoint.h"

#include "cairn/checkpoint/blocks.h"
#include "cairn/config/migration.h"

namespace cairn {
namespace {

// The manifest's first field is a checksum of all the text after it.
constexpr std::string_view kSealStart = "{\n  \"checksum\": \"";
constexpr size_t kSealDigits = 16;

std::string seal_of(std::string_view text) {
  return hash_hex(text.substr(kSealStart.size() + kSealDigits));
}

/// Returns the manifest's text, in today's version and with its checksum.
std::string seal(const Manifest& manifest) {
  Json json = {{"checksum", std::string(kSealDigits, '0')}};
  json.update(Json(manifest));
  json["format_version"] = kFormatVersion;
  std::string text = json.dump(2) + "\n";
  if (text.size() > kMaxManifestBytes) {
    throw UnsoundStateError(cat("step ", manifest.step,
                                " was not saved, because its manifest would be over the limit of ",
                                format_bytes(kMaxManifestBytes),
                                "; the classes' names or a callback's state are too long"));
  }
  return text.replace(kSealStart.size(), kSealDigits, seal_of(text));
}

void take_scalars(const StateList& parts, Manifest& manifest) {
  for (const StatePart& part : parts) {
    if (Json scalars = part.state->scalars(); !scalars.is_null()) {
      manifest.scalars[part.name] = std::move(scalars);
    }
  }
}

}  // namespace

std::string find_damage(FileSystem& files, const Path& path, const FileRecord& record,
                        WritableFile* copy) {
  if (!files.is_file(path)) return cat(path, " is missing");
  const auto file = files.open(path);
  if (file->size() != record.bytes) {
    return cat(path, " has ", file->size(), " bytes and should have ", record.bytes);
  }
  const std::string hashes =
      hash_blocks(*file, {.begin = 0, .end = record.bytes}, record.block_bytes, copy);
  return checksum_of({{0, hashes}}) == record.xxh3 ? "" : cat(path, " does not match its checksum");
}

uint64_t Checkpoint::bytes() const {
  uint64_t total = 0;
  for (const auto& file : manifest.files) total += file.second.bytes;
  return total;
}

Path Checkpoint::path_of(const std::string& name) const {
  return sharers.size() == 1 ? share_of(name) : folder / Path(name).filename();
}

Path Checkpoint::share_of(const std::string& name) const {
  return (download ? download->path() : folder) / Path(name).filename();
}

Config Checkpoint::config() const {
  return config_from_json(manifest.run.config, folder / kManifestName);
}

Checkpoint write_checkpoint(FileSystem& files, const Path& folder, int64_t step,
                            const StateList& state, const RunRecord& run, const SavingRanks& ranks,
                            const std::function<void()>& before_manifest) {
  WrittenFiles written = write_tensor_files(files, folder, step, state, ranks);
  Manifest manifest;
  manifest.format_version = kFormatVersion;
  manifest.step = step;
  manifest.run = run;
  manifest.files = std::move(written.records);
  take_scalars(state, manifest);
  before_manifest();
  write_file(files, folder / kManifestName, seal(manifest));
  return {.folder = folder, .manifest = std::move(manifest), .sharers = std::move(written.writers)};
}

void amend_checkpoint(FileSystem& files, const Path& folder, const StateList& parts) {
  Manifest manifest = open_checkpoint(files, folder).manifest;
  take_scalars(parts, manifest);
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
  Json json = parse_json(text);
  Checkpoint checkpoint{.folder = folder, .manifest = {}};
  try {
    if (const int64_t version = json.at("format_version"); version > kFormatVersion) {
      refuse(path, " has format version ", version, ", and this release reads up to ",
             kFormatVersion, "; use a newer Cairn");
    }
    checkpoint.manifest.notes = migrate_manifest(json);
    json.get_to(checkpoint.manifest);
  } catch (const Json::exception& error) {
    throw DamageError(cat(path, " is not a manifest: ", error.what()));
  }
  if (checkpoint.step() < 0) throw DamageError(cat(path, " has a negative step"));
  return checkpoint;
}

Checkpoint open_verified_checkpoint(FileSystem& files, const Path& folder,
                                    const std::string& only_file) {
  Checkpoint checkpoint = open_checkpoint(files, folder);
  if (is_bucket_path(folder) && only_file.empty()) {
    checkpoint.download = std::make_shared<TemporaryFolder>("cairn-download-");
  }
  std::vector<std::string> damage;
  for (const auto& [name, record] : checkpoint.manifest.files) {
    if (!only_file.empty() && name != only_file) continue;
    const auto copy = checkpoint.download ? files.write(checkpoint.path_of(name), 0) : nullptr;
    std::string problem = find_damage(files, folder / Path(name).filename(), record, copy.get());
    if (!problem.empty()) damage.push_back(std::move(problem));
  }
  if (!damage.empty()) throw DamageError(join(damage, "; "));
  return checkpoint;
}

}  // namespace cairn
