#include "cairn/checkpoint/checkpoint.h"

#include "cairn/core/hash.h"
#include "cairn/formats/safetensors.h"

namespace cairn {
namespace {

constexpr uint64_t kLargestManifest = uint64_t{64} << 20U;

// The manifest's first field is a checksum of all the text after it.
constexpr std::string_view kSealStart = "{\n  \"checksum\": \"";
constexpr size_t kSealDigits = 16;

std::string seal_of(std::string_view text) {
  return hash_hex(text.substr(kSealStart.size() + kSealDigits));
}

Json write_tensor_file(FileSystem& files, const Path& path, const NamedTensors& tensors) {
  const auto file = files.write(path, 0);
  Hasher hasher;
  uint64_t bytes = 0;
  write_safetensors(tensors, [&](std::string_view piece) {
    hasher.add(piece);
    file->append(piece);
    bytes += piece.size();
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
  for_each_block(*file, file->size(), [&hasher](std::string_view block) { hasher.add(block); });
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
                            const StateList& state, const Json& details) {
  Json manifest = {{"checksum", std::string(kSealDigits, '0')},
                   {"format_version", kFormatVersion},
                   {"step", step},
                   {"files", Json::object()}};
  for (const StatePart& part : state) {
    if (const NamedTensors tensors = part.state->tensors(); !tensors.empty()) {
      manifest["files"][part.file_name()] =
          write_tensor_file(files, folder / part.file_name(), tensors);
    }
    if (Json scalars = part.state->scalars(); !scalars.is_null()) {
      manifest[part.name] = std::move(scalars);
    }
  }
  manifest.update(details);
  std::string text = manifest.dump(2) + "\n";
  manifest["checksum"] = seal_of(text);
  text.replace(kSealStart.size(), kSealDigits, manifest["checksum"].get<std::string>());
  write_file(files, folder / kManifestName, text);
  return {.folder = folder, .manifest = std::move(manifest)};
}

Checkpoint open_checkpoint(FileSystem& files, const Path& folder) {
  const Path path = folder / kManifestName;
  if (!files.is_file(path)) throw DamageError(cat(path, " is missing"));
  const std::string text = read_file(files, path, kLargestManifest);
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
