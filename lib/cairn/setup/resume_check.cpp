#include "cairn/setup/resume_check.h"

#include <algorithm>
#include <set>

#include "cairn/config/difference.h"
#include "cairn/core/log.h"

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

void compare_data(const RunRecord& saved, const Splits& data,
                  std::vector<Difference>& differences) {
  const ClassList& classes = saved.classes;
  if (classes != data.classes) {
    std::string text = cat("classes: ", classes.size(), " -> ", data.classes.size());
    const ClassList added = only_in(data.classes, classes);
    const ClassList removed = only_in(classes, data.classes);
    if (!added.empty()) text += ", with " + join_some(added);
    if (!removed.empty()) text += ", without " + join_some(removed);
    if (added.empty() && removed.empty()) text += ", in another order";
    differences.push_back({.effect = OnResume::kFixed, .text = text});
  }
  const auto compare = [&](const char* key, const auto& before, const auto& now) {
    if (before == now) return;
    differences.push_back(
        {.effect = OnResume::kGuarded,
         .text = cat(key, ": ", describe_split(before), " -> ", describe_split(now))});
  };
  compare("data.train", saved.data.train, data.identity.train);
  compare("data.val", saved.data.val, data.identity.val);
}

void compare_layouts(const Layout& before, const Layout& layout,
                     std::vector<Difference>& differences) {
  const Json saved = before;
  const Json current = layout;
  for (const auto& [name, now] : current.items()) {
    if (!saved.contains(name) || saved.at(name) == now) continue;
    differences.push_back({.effect = OnResume::kReported,
                           .text = cat(name, ": ", saved.at(name), " -> ", now),
                           .subject = name});
  }
}

/// A run keeps its micro-batch, and on a CPU its threads, since the user can always give it those.
/// Under `any-layout`, the way in which the sums travel does not matter.
void judge_layout(std::vector<Difference>& differences, const Config& config, const Layout& before,
                  const Layout& now) {
  for (Difference& difference : differences) {
    const std::string& subject = difference.subject;
    if (difference.effect != OnResume::kReported) continue;
    if (subject == "micro_batch") {
      difference.effect = OnResume::kGuarded;
      difference.text += ", which changes BatchNorm's batches, Mixup's pairs and dropout's masks";
    } else if (subject == "threads" && before.device == now.device) {
      difference.effect = now.device == "cpu" ? OnResume::kGuarded : OnResume::kFree;
    } else if (config.train.is_any_layout() &&
               (subject == "ranks" || subject == "dist.backend" || subject == "dist.bucket_mb")) {
      difference.effect = OnResume::kFree;
      log::info("layout: ", difference.text, ", which changes no bit");
    }
  }
}

std::string list_of(const std::vector<Difference>& differences, OnResume effect) {
  std::string text;
  for (const Difference& difference : differences) {
    if (difference.effect == effect) text += "\n  " + difference.text;
  }
  return text;
}

}  // namespace

RunRecord describe_run(const Config& config, const Splits& data, const Layout& layout) {
  return {.config = config_to_json(config),
          .classes = data.classes,
          .data = data.identity,
          .layout = layout};
}

void check_resume(const Checkpoint& checkpoint, const Config& config, const Splits& data,
                  const Layout& layout, bool allow_changes) {
  const RunRecord& saved = checkpoint.manifest.run;
  std::vector<Difference> differences = compare_configs(checkpoint.config(), config);
  for (const std::string& key : unknown_keys(saved.config)) {
    differences.push_back({.effect = OnResume::kGuarded,
                           .text = key + ": the run has this key, but this program does not"});
  }
  compare_data(saved, data, differences);
  compare_layouts(saved.layout, layout, differences);

  judge_layout(differences, config, saved.layout, layout);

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
  for (const std::string& note : checkpoint.manifest.notes) log::warn(note);
  if (!guarded.empty()) {
    log::warn("changing the run from step ", checkpoint.step() + 1, " on:", guarded);
  }
  if (const std::string reported = list_of(differences, OnResume::kReported); !reported.empty()) {
    log::warn("the same run continues, but not bit for bit, because these changed:", reported);
  }
}

void check_sum_order(const Checkpoint& checkpoint, const Layout& layout) {
  const Layout& saved = checkpoint.manifest.run.layout;
  if (saved.ranks != layout.ranks || !saved.sum_order || saved.sum_order == layout.sum_order) {
    return;
  }
  log::warn("the same run continues, but not bit for bit, because the all-reduce adds the ranks' ",
            "gradients in another order than before, as it does with other links between the GPUs ",
            "or other settings; train.reproducible: any-layout does not depend on that order");
}

}  // namespace cairn
