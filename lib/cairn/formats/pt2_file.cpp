#include "cairn/formats/pt2_file.h"

#include <ATen/ops/empty.h>

#include <algorithm>

#include "cairn/core/json.h"
#include "cairn/formats/tensor_file.h"

namespace cairn {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ModuleDescription, task, input, max_batch, head, parameters,
                                   buffers, aliases, untrained, no_weight_decay, layers, mean, std)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TensorDescription, name, type, sizes, least, most,
                                   is_for_prediction)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(JobDescription::Scalars, has_weight, terms)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(JobDescription, inputs, training, validation, outputs,
                                   varying_outputs)

namespace {

void require_sound(const JobDescription& job) {
  if (job.inputs.empty()) fail("it does not describe its input");
  for (const TensorDescription& input : job.inputs) {
    bytes_for_shape(input.sizes, type_named(input.type));
    if (input.least.size() != input.sizes.size() || input.most.size() != input.sizes.size()) {
      fail("it does not describe the sizes of ", input.name);
    }
  }
}

template <class Read>
auto reading_pt2(const Path& path, const Read& read) {
  std::string cause;
  try {
    return read();
  } catch (const c10::OutOfMemoryError&) {
    throw;
  } catch (const c10::Error& error) {
    cause = cat("it may be cut short: ", error.what_without_backtrace());
  } catch (const Error& error) {
    cause = error.what();
  } catch (const nlohmann::json::exception& error) {
    cause = error.what();
  }
  refuse("cannot read ", path, " as an exported model: ", cause);
}

std::vector<int64_t> fixed_integers(const nlohmann::json& list) {
  std::vector<int64_t> values;
  for (const nlohmann::json& item : list) values.push_back(item.at("as_int").get<int64_t>());
  return values;
}

}  // namespace

Pt2File::Pt2File(FileSystem& files, Path path) : path_(std::move(path)) {
  static constexpr const char* kDescription = "extra/cairn.json";
  constexpr int kVersion = 1;
  constexpr int64_t kMaxSide = 16384;
  const std::shared_ptr<ReadableFile> file = files.open(path_);
  reading_pt2(path_, [&] {
    if (read_start(*file, 2) == "PK") archive_ = std::make_unique<TorchArchive>(file);
    if (!archive_ || !archive_->has(kDescription)) {
      fail("cairn.save_model did not write it, so it lacks a graph for each mode; write it with ",
           "cairn.save_model(module, path, example)");
    }
    const nlohmann::json described = json(kDescription);
    if (described.at("version") != kVersion) {
      fail("it has format version ", described.at("version"), "; use a newer Cairn");
    }
    described.get_to(description_);
    description_.task_is_unsure = described.value("task_is_unsure", false);
    description_.lacks_preprocessing = described.value("lacks_preprocessing", false);
    if (described.contains("crop_pct")) {
      description_.crop_pct = described.at("crop_pct").get<double>();
    }
    if (described.contains("interpolation")) {
      description_.interpolation = described.at("interpolation").get<std::string>();
    }
    description_.frozen = described.value("frozen", description_.frozen);
    if (described.contains("job")) {
      require_sound(description_.job.emplace(described.at("job").get<JobDescription>()));
      return;
    }
    const auto is_side = [](int64_t size) { return size >= 1 && size <= kMaxSide; };
    if (description_.input.size() != 3 || !std::ranges::all_of(description_.input, is_side)) {
      fail("it does not describe its input");
    }
  });
}

nlohmann::json Pt2File::json(const std::string& record) const {
  constexpr uint64_t kMaxBytes = uint64_t{64} << 20U;
  auto value = parse_json<nlohmann::json>(archive_->text(record, kMaxBytes));
  if (value.is_discarded()) fail(record, " is not JSON, or is nested too deeply");
  return value;
}

bool Pt2File::has(const std::string& program) const {
  return archive_->has(cat("models/", program, ".json"));
}

ExportedGraph Pt2File::graph(const std::string& program) const {
  return reading_pt2(path_,
                     [&] { return parse_exported_graph(json(cat("models/", program, ".json"))); });
}

std::string Pt2File::graph_text(const std::string& program) const {
  return reading_pt2(path_, [&] { return json(cat("models/", program, ".json")).dump(); });
}

std::pair<std::string, nlohmann::json> Pt2File::find_tensor(const std::string& program,
                                                            const std::string& name) {
  for (const char* kind : {"weights", "constants"}) {
    const std::string record = cat("data/", kind, "/", program, "_", kind, "_config.json");
    if (!tables_.contains(record)) tables_[record] = json(record).at("config");
    const nlohmann::json& table = tables_.at(record);
    if (!table.contains(name)) continue;
    if (table.at(name).at("use_pickle") != false) fail(name, " is not a plain tensor");
    return {cat("data/", kind, "/"), table.at(name)};
  }
  fail("it lacks the tensor ", in_quotes(name));
}

at::ScalarType Pt2File::type_of(const std::string& program, const std::string& name) {
  return reading_pt2(path_, [&] {
    return exported_type(find_tensor(program, name).second.at("tensor_meta").at("dtype"));
  });
}

at::Tensor Pt2File::tensor(const std::string& program, const std::string& name) {
  return reading_pt2(path_, [&] {
    const auto [folder, entry] = find_tensor(program, name);
    return read_tensor(folder, entry);
  });
}

at::Tensor Pt2File::read_tensor(const std::string& folder, const nlohmann::json& entry) const {
  const nlohmann::json& meta = entry.at("tensor_meta");
  const std::string record = folder + entry.at("path_name").get<std::string>();
  const at::ScalarType type = exported_type(meta.at("dtype").get<int64_t>());
  const TensorView view{.shape = fixed_integers(meta.at("sizes")),
                        .strides = fixed_integers(meta.at("strides")),
                        .offset = meta.at("storage_offset").at("as_int").get<int64_t>()};
  if (bytes_for_shape(view.shape, type) == 0) return at::empty(view.shape, type);
  const uint64_t bytes = archive_->size_of(record);
  if (bytes % c10::elementSize(type) != 0 || !view.lies_within(bytes / c10::elementSize(type))) {
    fail("a tensor lies outside ", record);
  }
  const at::Tensor storage = at::empty({static_cast<int64_t>(bytes)}, at::kByte);
  archive_->read(record, bytes_of(storage));
  if (type == at::kBool) storage.clamp_max_(1);
  return storage.view(type).as_strided(view.shape, view.strides, view.offset).variable_data();
}

}  // namespace cairn
