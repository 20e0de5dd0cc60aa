#include "cairn/setup/resume_check.h"

#include <algorithm>
#include <set>

#include "cairn/config/difference.h"
#include "cairn/core/log.h"
#include "cairn/setup/load_config.h"

namespace cairn {
namespace {

ClassList only_in(const ClassList& these, const ClassList& others) {
  const std::set<std::string> known(others.begin(), others.end());
  ClassList names;
  for (const std::string& name : these) {
    if (!known.contains(name)) names.push_back(in_quotes(name));
  }
  return names;
}

void compare_data(const Json& manifest, const Splits& data, std::vector<Difference>& differences) {
  const auto classes = manifest.at("classes").get<ClassList>();
  if (classes != data.classes) {
    std::string text = cat("classes: ", classes.size(), " -> ", data.classes.size());
    const ClassList added = only_in(data.classes, classes);
    const ClassList removed = only_in(classes, data.classes);
    if (!added.empty()) text += ", with " + join_some(added);
    if (!removed.empty()) text += ", without " + join_some(removed);
    if (added.empty() && removed.empty()) text += ", in another order";
    differences.push_back({.effect = OnResume::kFixed, .text = text});
  }
  for (const auto& [name, now] : data.identity.items()) {
    const Json& before = manifest.at("data").at(name);
    if (before == now) continue;
    differences.push_back(
        {.effect = OnResume::kGuarded,
         .text = cat("data.", name, ": ", describe_split(before), " -> ", describe_split(now))});
  }
}

void compare_layouts(const Json& saved, const Layout& layout,
                     std::vector<Difference>& differences) {
  const Json current = nlohmann::json(layout);
  for (const auto& [name, now] : current.items()) {
    // An earlier release recorded less.
    if (!saved.contains(name) || saved.at(name) == now) continue;
    differences.push_back({.effect = OnResume::kReported,
                           .text = cat(name, ": ", saved.at(name), " -> ", now),
                           .subject = name});
  }
}

/// Under `any-layout`, some differences no longer matter, and others would break its promise.
void judge_for_any_layout(std::vector<Difference>& differences) {
  for (Difference& difference : differences) {
    const std::string& subject = difference.subject;
    if (subject == "threads" || subject == "micro_batch") {
      if (difference.effect == OnResume::kReported) difference.effect = OnResume::kGuarded;
    } else if (subject == "ranks" || subject == "dist.backend" || subject == "dist.bucket_mb") {
      difference.effect = OnResume::kFree;
      log::info("any-layout: ", difference.text, ", which changes no bit");
    }
  }
}

/// Whether the split may now hold out images that it did not before.
bool may_leak(const DataConfig& before, const DataConfig& now, bool has_new_data) {
  return now.val_split &&
         (now.val_split > before.val_split || now.split_seed != before.split_seed ||
          now.split_by != before.split_by || (has_new_data && now.split_by == "position"));
}

std::string list_of(const std::vector<Difference>& differences, OnResume effect) {
  std::string text;
  for (const Difference& difference : differences) {
    if (difference.effect == effect) text += "\n  " + difference.text;
  }
  return text;
}

}  // namespace

void check_resume(const Checkpoint& checkpoint, const Config& config, const Splits& data,
                  const Layout& layout, bool allow_changes) {
  std::vector<Difference> differences = compare_configs(saved_config(checkpoint), config);
  for (const std::string& key : unknown_keys(checkpoint.manifest.at("config"))) {
    differences.push_back({.effect = OnResume::kGuarded,
                           .text = key + ": the run has this key, but this program does not"});
  }
  compare_data(checkpoint.manifest, data, differences);
  compare_layouts(checkpoint.manifest.at("layout"), layout, differences);

  if (config.train.is_any_layout()) judge_for_any_layout(differences);

  const std::string unfitting = list_of(differences, OnResume::kFixed);
  const std::string guarded = list_of(differences, OnResume::kGuarded);
  if (!unfitting.empty()) {
    refuse("cannot resume ", checkpoint.folder,
           ", whose saved state does not fit these changes:", unfitting,
           guarded.empty() ? "" : "\nThese differ too:", guarded,
           "\nUndo them, or start a new run in another folder.");
  }
  if (!guarded.empty() && !allow_changes) {
    refuse("resuming ", checkpoint.folder,
           " with these differences would make it another run:", guarded,
           "\nUndo them, or pass --allow-changes to make them on purpose.");
  }
  if (!guarded.empty()) {
    log::warn("changing the run from step ", checkpoint.step() + 1, " on:", guarded);
  }
  if (may_leak(saved_config(checkpoint).data, config.data,
               checkpoint.manifest.at("data") != data.identity)) {
    log::warn("data.val_split now holds out some images of ", config.data.train,
              " that this run has trained on, which makes the scores too good; ",
              "undo the change, or score on other images with data.val");
  }
  if (const std::string reported = list_of(differences, OnResume::kReported); !reported.empty()) {
    log::warn("the same run continues, but not bit for bit, because these changed:", reported);
  }
}

void check_sum_order(const Checkpoint& checkpoint, const Layout& layout) {
  const Layout saved = saved_layout(checkpoint).value();
  const auto order = saved.details.find(kSumOrder);
  if (saved.ranks != layout.ranks || order == saved.details.end() ||
      order->second == layout.details.at(kSumOrder)) {
    return;
  }
  log::warn("the same run continues, but not bit for bit, because the all-reduce adds the ranks' ",
            "gradients in another order than before, as it does with other links between the GPUs ",
            "or other settings; train.reproducible: any-layout does not depend on that order");
}

}  // namespace cairn
