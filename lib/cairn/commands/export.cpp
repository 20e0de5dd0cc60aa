#include <algorithm>
#include <cctype>

#include "cairn/checkpoint/checkpoint.h"
#include "cairn/commands/commands.h"
#include "cairn/commands/onnx.h"
#include "cairn/core/log.h"
#include "cairn/formats/safetensors.h"
#include "cairn/formats/torch_file.h"
#include "cairn/models/model_file.h"
#include "cairn/tasks/tasks.h"
#include "cairn/weights/frozen.h"
#include "cairn/weights/published.h"

namespace cairn {
namespace {

enum class ExportFormat : uint8_t { kFolder, kSafetensors, kTorch, kOnnx };

/// Folders have names such as resnet18.a1_in1k, pets.v2 and lr-0.1.
bool names_a_format(std::string_view extension) {
  const auto is_plain = [](unsigned char character) { return std::isalnum(character) != 0; };
  const std::string_view word = extension.substr(extension.empty() ? 0 : 1);
  const bool is_version = parse_integer(word.substr(word.starts_with('v') ? 1 : 0)).has_value();
  return !word.empty() && !is_version && std::ranges::all_of(word, is_plain);
}

ExportFormat choose_format(FileSystem& files, const Path& output) {
  using enum ExportFormat;
  const std::map<std::string, ExportFormat> known{{".safetensors", kSafetensors},
                                                  {".pt", kTorch},
                                                  {".pth", kTorch},
                                                  {".bin", kTorch},
                                                  {".tar", kTorch},
                                                  {".onnx", kOnnx}};
  const std::string extension = lowercase(output.extension().string());
  if (known.contains(extension)) {
    if (files.is_folder(output)) refuse(output, " is a folder");
    return known.at(extension);
  }
  if (files.is_file(output)) {
    refuse(output, " is a file, but a name without .safetensors, .pth or .onnx means a folder");
  }
  if (!files.is_folder(output) && names_a_format(extension)) {
    refuse("Cairn does not write ", extension, " files; -o takes a .safetensors, .pth or .onnx ",
           "file, or a folder, whose name may end in a slash");
  }
  return kFolder;
}

void write_weights(FileSystem& files, const TensorFile& weights, const Json& description,
                   const Path& file, bool for_torch) {
  NamedTensors tensors;
  for (const auto& entry : weights.entries()) {
    tensors.push_back({.name = entry.first, .tensor = weights.read(entry.first)});
  }
  replace_file(files, file, [&](WritableFile& out) {
    const auto emit = [&out](std::string_view piece) { out.append(piece); };
    if (for_torch) {
      write_torch_file(description, tensors, emit);
    } else {
      write_safetensors(tensors, emit, {{"config", description.dump()}});
    }
  });
}

}  // namespace

void export_weights(FileSystem& files, const ExportRequest& request) {
  const ExportFormat format = choose_format(files, request.output);
  TrainedModel trained = open_trained_model(files, request.source, request.ema, request.overrides);
  const Json description = find_task(trained.config).exports_for_timm
                               ? describe_for_timm(trained.config, trained.classes)
                               : describe_for_cairn(trained.config, trained.classes);
  const bool is_folder = format == ExportFormat::kFolder;
  const Path file = is_folder ? request.output / "model.safetensors" : request.output;
  if (files.exists(file.parent_path() / kManifestName) && file.extension() == ".safetensors") {
    refuse(file.parent_path(), " is a checkpoint, which exporting would damage; choose another -o");
  }
  make_lasting_folders(files, file.parent_path());
  if (is_folder) keep_model_file(files, trained.config, request.output);
  if (format == ExportFormat::kOnnx) {
    write_onnx(files, trained, description, file);
  } else {
    if (trained.checkpoint) {
      trained.weights =
          with_frozen_weights(std::move(trained.weights), *trained.checkpoint, trained.config);
    }
    write_weights(files, *trained.weights, description, file, format == ExportFormat::kTorch);
  }
  if (is_folder) replace_file(files, request.output / "config.json", description.dump(2) + "\n");
  log::info("exported ", trained.describe(), " to ", request.output);
}

}  // namespace cairn
