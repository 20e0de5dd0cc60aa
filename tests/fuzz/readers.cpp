// A libFuzzer target for the readers of files that users supply. FUZZ_READER names one. Any input
// must be read or refused with an `Error`; every other exception, like any sanitizer's finding,
// ends the process.
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <functional>
#include <map>

#include "cairn/checkpoint/checkpoint.h"
#include "cairn/config/key.h"
#include "cairn/config/reader.h"
#include "cairn/core/hash.h"
#include "cairn/core/host.h"
#include "cairn/data/dataset.h"
#include "cairn/data/masks/coding.h"
#include "cairn/data/sources/source_description.h"
#include "cairn/formats/exported_graph.h"
#include "cairn/formats/idx.h"
#include "cairn/formats/image.h"
#include "cairn/formats/safetensors.h"
#include "cairn/formats/shard.h"
#include "cairn/weights/load.h"

namespace cairn {
namespace {

Path put_in_file(const std::string& name, std::string_view bytes) {
  const Path path = absolute_path(name);
  local_file_system().write(path, 0)->append(bytes);
  return path;
}

void fuzz_manifest(std::string text) {
  // A mutation would never get past the checksum, so it is made right.
  constexpr size_t kDigitsAt = 17;
  constexpr size_t kDigits = 16;
  if (text.size() > kDigitsAt + kDigits) {
    text.replace(kDigitsAt, kDigits, hash_hex(std::string_view(text).substr(kDigitsAt + kDigits)));
  }
  const Path folder = put_in_file(kManifestName, text).parent_path();
  const Checkpoint checkpoint = open_checkpoint(local_file_system(), folder);
  if (checkpoint.step() < 0) std::abort();
  checkpoint.bytes();
  open_verified_checkpoint(local_file_system(), folder);
}

void fuzz_config(const std::string& bytes) {
  validate(read_config(local_file_system(), put_in_file("input", bytes)), "input");
}

void fuzz_safetensors(const std::string& bytes) {
  const SafetensorsReader reader(local_file_system(), put_in_file("input", bytes));
  for (const auto& [name, entry] : reader.entries()) {
    if (reader.read(name).nbytes() != entry.bytes) std::abort();
  }
}

void fuzz_idx(const std::string& bytes) {
  const IdxArray array = read_idx(local_file_system(), put_in_file("input", bytes));
  if (c10::multiply_integers(array.shape) != std::ssize(array.values)) std::abort();
}

void fuzz_torch(const std::string& bytes) {
  const auto file = open_weights(local_file_system(), put_in_file("input", bytes), /*ema=*/false);
  for (const auto& [name, entry] : file->entries()) {
    // With a stride of 0, a small file can describe a tensor of any size.
    if (entry.bytes < (1U << 20U) && file->read(name).nbytes() != entry.bytes) std::abort();
  }
}

/// No slot may be out of range, or be read before it is filled.
void fuzz_graph(const std::string& text) {
  ExportedGraph graph;
  try {
    graph = parse_exported_graph(parse_json<nlohmann::json>(text));
  } catch (const nlohmann::json::exception&) {
    return;
  }
  size_t filled = graph.state.size() + graph.inputs.size();
  for (const GraphNode& node : graph.nodes) {
    std::vector<size_t> read;
    std::vector<size_t> written;
    for (const auto& argument : node.arguments) argument.second.add_slots(read);
    for (const Operand& result : node.results) result.add_slots(written);
    if (std::ranges::any_of(read, [filled](size_t slot) { return slot >= filled; })) std::abort();
    filled += written.size();
  }
  if (filled != graph.slot_count || std::ranges::max(graph.outputs) >= filled) std::abort();
}

void fuzz_image(const std::string& bytes) {
  if (bytes.size() % 2 == 0) {
    const Raster raster = decode_raster(bytes, /*channels=*/2);
    if (std::ssize(raster.values.levels) != raster.values.size().area() * raster.values.channels) {
      std::abort();
    }
    MaskFile(bytes, "the mask").for_each_run([](MaskValue, int64_t) {});
  }
  const Image image = decode_image(bytes);
  if (image.pixels.size() != image.row_bytes() * static_cast<size_t>(image.height)) std::abort();
}

std::unique_ptr<Dataset> open_for(Labels labels, const Path& path) {
  static const Config kConfig = [] {
    Config config;
    resolve_sticky_keys(config);
    return config;
  }();
  return open_dataset({.files = local_file_system(),
                       .config = kConfig,
                       .path = path,
                       .classes = {},
                       .labels = labels});
}

/// Returns a new folder with one image, a.png.
Path make_folder_of_image() {
  local_file_system().remove(absolute_path("scenes"));
  local_file_system().make_folders(absolute_path("scenes"));
  return put_in_file("scenes/a.png", encode_png(Image(8, 6))).parent_path();
}

void fuzz_csv(const std::string& bytes) {
  make_folder_of_image();
  const auto data = open_for(Labels::kClass, put_in_file("scenes/a.csv", bytes));
  for (int64_t index = 0; index < data->size(); ++index) {
    if (!is_utf8(data->classes().at(static_cast<size_t>(data->label(index))))) std::abort();
  }
}

/// It does not open what the file names, which may be any folder of this machine.
void fuzz_description(const std::string& bytes) {
  make_folder_of_image();
  const Config config;
  const Path path = put_in_file(bytes[0] == '#' ? "scenes/a.data" : "scenes/a.yaml", bytes);
  const DatasetSource source{
      .files = local_file_system(), .config = config, .path = path, .classes = {}};
  if (!source.files.exists(follow_description(source).path)) std::abort();
}

/// Each block that a scan finds must hold the samples that the scan saw in it.
void fuzz_shard(const std::string& bytes) {
  const ShardReader& reader = bytes.starts_with("PAR1") ? parquet_reader() : tar_reader();
  const ShardFile file{.size = bytes.size(),
                       .read =
                           [&bytes](uint64_t offset, std::span<char> into) {
                             if (bytes.copy(into.data(), into.size(), offset) != into.size()) {
                               std::abort();
                             }
                           },
                       .image_column = {},
                       .label_column = {}};
  std::vector<ShardBlock> blocks;
  std::array<Hasher, 2> passes;
  const auto into = [](Hasher& hasher) {
    return [&hasher](const ShardSample& sample) {
      hasher.add(cat(sample.name, sample.image, sample.label));
    };
  };
  try {
    reader.scan(file, into(passes[0]),
                [&blocks](const ShardBlock& block) { blocks.push_back(block); });
  } catch (const std::exception& error) {
    fail(error.what());
  }
  for (const ShardBlock& block : blocks) reader.read(file, block, into(passes[1]));
  if (passes[0].hex() != passes[1].hex()) std::abort();
}

/// The first letter tells the format.
void fuzz_labels(const std::string& bytes) {
  const Path folder = make_folder_of_image();
  put_in_file("scenes/a.txt", "0 0.5 0.5 0.2 0.2");
  const std::map<char, std::string> names{
      {'{', "a.json"}, {'<', "a.xml"}, {'n', "data.yaml"}, {'.', "list.txt"}};
  const Path path =
      put_in_file("scenes/" + (names.contains(bytes[0]) ? names.at(bytes[0]) : "a.txt"), bytes);
  const auto data = open_for(Labels::kBoxes, bytes[0] == '{' || bytes[0] == '.' ? path : folder);
  for (int64_t index = 0; index < data->size(); ++index) {
    for (const Box& box : data->boxes(index)) {
      if (!std::isnormal(box.area() + 1) || box.label >= std::ssize(data->classes())) std::abort();
    }
  }
}

}  // namespace
}  // namespace cairn

// LibTorch's zip reader leaks its directory when its constructor throws.
// NOLINTNEXTLINE(readability-identifier-naming,bugprone-reserved-identifier): LeakSanitizer's name
extern "C" const char* __lsan_default_suppressions() {
  return "leak:mz_zip_reader";
}

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static const std::map<std::string, std::function<void(const std::string&)>> readers{
      {"manifest", cairn::fuzz_manifest}, {"safetensors", cairn::fuzz_safetensors},
      {"idx", cairn::fuzz_idx},           {"torch", cairn::fuzz_torch},
      {"image", cairn::fuzz_image},       {"csv", cairn::fuzz_csv},
      {"labels", cairn::fuzz_labels},     {"config", cairn::fuzz_config},
      {"shard", cairn::fuzz_shard},       {"description", cairn::fuzz_description},
      {"graph", cairn::fuzz_graph}};
  static const auto& read = readers.at(cairn::environment_variable("FUZZ_READER").value());
  // Files may name others, and a bucket's would be asked for over the network.
  if (std::string_view(data, size).find("s3:") != std::string_view::npos) return 0;
  try {
    read(std::string(data, size));
  } catch (const cairn::Error&) {
    return 0;
  }
  return 0;
}
