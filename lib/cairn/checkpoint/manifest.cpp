#include "cairn/checkpoint/manifest.h"

#include <array>
#include <utility>

namespace cairn {
namespace {

constexpr std::array kOptionalLayoutFields{
    std::pair("processor", &Layout::processor), std::pair("libraries", &Layout::libraries),
    std::pair("variables", &Layout::variables), std::pair("kernels", &Layout::kernels),
    std::pair("sum_order", &Layout::sum_order)};

/// Every other field of a manifest has the scalars of a part.
constexpr std::array kOwnFields{"checksum", "format_version", "step",   "files", "config",
                                "classes",  "data",           "layout", "agreed"};

}  // namespace

SavedProgress Manifest::progress() const {
  return scalars.at(kProgress).get<SavedProgress>();
}

bool Manifest::is_diverged() const {
  return scalars.contains(kLossTrend) && scalars.at(kLossTrend).value("diverged", false);
}

void to_json(Json& json, const BestScore& best) {
  json = {
      {"step", best.step}, {"metric", best.metric}, {"value", best.value}, {"epoch", best.epoch}};
}

void from_json(const Json& json, BestScore& best) {
  best = {.step = json.at("step"),
          .metric = json.at("metric"),
          .value = json.at("value"),
          .epoch = json.at("epoch")};
}

void to_json(Json& json, const SavedProgress& progress) {
  json = {{"step", progress.step},
          {"last_step", progress.last_step},
          {"epochs_done", progress.epochs_done},
          {"samples_into_epoch", progress.samples_into_epoch},
          {"skipped_in_a_row", progress.skipped_in_a_row},
          {"best", json_or_null(progress.best)}};
  if (progress.owes_validation) json["owes_validation"] = true;
}

void from_json(const Json& json, SavedProgress& progress) {
  progress = {.step = json.at("step"),
              .last_step = json.at("last_step"),
              .epochs_done = json.at("epochs_done"),
              .samples_into_epoch = json.at("samples_into_epoch"),
              .skipped_in_a_row = json.at("skipped_in_a_row"),
              .best = unless_null<BestScore>(json.at("best")),
              .owes_validation = json.value("owes_validation", false)};
}

void to_json(Json& json, const SplitIdentity& split) {
  json = {
      {"samples", split.samples}, {"fingerprint", split.fingerprint}, {"contents", split.contents}};
}

void from_json(const Json& json, SplitIdentity& split) {
  split = {.samples = json.at("samples"),
           .fingerprint = json.at("fingerprint"),
           .contents = json.value("contents", "")};
}

void to_json(Json& json, const Layout& layout) {
  json = {{"build", layout.build},       {"device", layout.device},
          {"hardware", layout.hardware}, {"ranks", layout.ranks},
          {"threads", layout.threads},   {"micro_batch", layout.micro_batch}};
  for (const auto& [name, member] : kOptionalLayoutFields) {
    if (const auto& value = layout.*member) json[name] = *value;
  }
}

void from_json(const Json& json, Layout& layout) {
  layout = {.build = json.at("build"),
            .device = json.at("device"),
            .hardware = json.at("hardware"),
            .ranks = json.at("ranks"),
            .threads = json.at("threads"),
            .micro_batch = json.at("micro_batch")};
  for (const auto& [name, member] : kOptionalLayoutFields) {
    layout.*member = unless_null<std::string>(json.value(name, Json()));
  }
}

void to_json(Json& json, const Manifest& manifest) {
  json = {{"format_version", manifest.format_version},
          {"step", manifest.step},
          {"files", Json::object()}};
  for (const auto& [name, record] : manifest.files) {
    json["files"][name] = {{"bytes", record.bytes}, {"xxh3", record.xxh3}};
    if (record.block_bytes > 0) json["files"][name]["block_bytes"] = record.block_bytes;
  }
  json.update(manifest.scalars);
  const RunRecord& run = manifest.run;
  json["config"] = run.config;
  json["classes"] = run.classes;
  json["data"] = {{"train", json_or_null(run.data.train)}, {"val", json_or_null(run.data.val)}};
  json["layout"] = run.layout;
  if (!run.agreed) json["agreed"] = false;
}

void from_json(const Json& json, Manifest& manifest) {
  manifest.checksum = json.value("checksum", "");
  json.at("format_version").get_to(manifest.format_version);
  json.at("step").get_to(manifest.step);
  for (const auto& [name, record] : json.at("files").items()) {
    manifest.files[name] = {.bytes = record.at("bytes"),
                            .xxh3 = record.at("xxh3"),
                            .block_bytes = record.value("block_bytes", uint64_t{0})};
  }
  manifest.scalars = json;
  for (const char* name : kOwnFields) manifest.scalars.erase(name);
  const Json& data = json.at("data");
  manifest.run = {.config = json.at("config"),
                  .classes = json.at("classes"),
                  .data = {.train = unless_null<SplitIdentity>(data.at("train")),
                           .val = unless_null<SplitIdentity>(data.at("val"))},
                  .layout = json.at("layout"),
                  .agreed = json.value("agreed", true)};
  // Whatever is wrong with these shows now, and not when they are first needed.
  manifest.progress();
  manifest.is_diverged();
}

}  // namespace cairn
