#include <algorithm>
#include <ranges>

#include "cairn/commands/commands.h"

#include "cairn/commands/init/recipes.h"
#include "cairn/commands/init/survey.h"
#include "cairn/config/key.h"
#include "cairn/config/print.h"
#include "cairn/config/reader.h"
#include "cairn/config/schema.h"
#include "cairn/core/log.h"
#include "cairn/setup/load_config.h"
#include "cairn/setup/splits.h"
#include "cairn/tasks/tasks.h"

namespace cairn {
namespace {

constexpr const char* kSchemaName = "cairn.schema.json";
constexpr double kHeldOut = 0.2;

/// It refuses what a config file with those keys would be refused for.
Config config_of(const Json& keys) {
  constexpr const char* kOrigin = "cairn init";
  Config config;
  for (const auto& [name, value] : keys.items()) assign_key(config, name, value, kOrigin);
  if (!config.is_set("model.name")) {
    assign_key(config, "model.name", find_task(config).default_model, kOrigin);
  }
  return finish_config(std::move(config), {}, kOrigin);
}

Json keys_set_by(const std::vector<std::string>& overrides) {
  Config config;
  apply_overrides(config, overrides);
  Json keys = Json::object();
  for (const Key& key : bind_keys(config)) {
    if (config.is_set(key.name)) keys[key.name] = key.get();
  }
  return keys;
}

/// Any table that the other tasks refuse can be read as lists of labels. Where hardly any image has
/// several, those are likelier slips.
bool has_several_labels(const Dataset& data) {
  constexpr int64_t kRare = 100;
  const auto several =
      std::ranges::count_if(std::views::iota(int64_t{0}, data.size()),
                            [&](int64_t index) { return data.labels(index).size() > 1; });
  return several > std::max<int64_t>(data.size() / kRare, 1);
}

/// A classifier takes any name for a class, but a guess of the task should not.
void refuse_lists_as_classes(const TrainingData& opened) {
  for (const std::string& name : opened.splits.classes) {
    if (name.find_first_of(";|") == std::string::npos) continue;
    refuse(opened.config.data.train, " has the label ", in_quotes(name),
           ", which looks like a list; correct it, or set task: multilabel, or set task: "
           "classification if it is one class");
  }
}

/// Opens and checks the data as a run would, for the first of the tasks that it suits.
TrainingData open_for_any(FileSystem& files, const std::vector<std::string>& tasks, Json keys) {
  ProcessGroup alone{DistEnv()};
  std::string likeliest;
  std::string cause;
  for (const std::string& task : tasks) {
    if (task != tasks.front()) log::info("trying task: ", task);
    keys["task"] = task;
    TrainingData opened;
    const std::string refusal = refusal_of([&] {
      opened = open_data_quietly(files, alone, resolve_defaults(config_of(keys)));
      audit_on_leader(files, alone, *make_cpu_device(), opened.config, opened.splits,
                      /*is_under_way=*/false);
      if (task == "classification" && tasks.size() > 1) refuse_lists_as_classes(opened);
    });
    if (!refusal.empty()) {
      // Where one task's error recommends another, that one's error names the line at fault.
      if (cause.empty() || cause.find("task: " + task) != std::string::npos) {
        likeliest = task;
        cause = refusal;
      }
      continue;
    }
    if (task == "multilabel" && !cause.empty() && !has_several_labels(*opened.splits.train)) break;
    return opened;
  }
  refuse(cause, "\n`cairn init` took this for task: ", likeliest,
         ", and takes any key as --set KEY=VALUE");
}

DataFacts facts_of(const TrainingData& opened, bool holds_out) {
  constexpr int64_t kImagesToSee = 15;
  const Dataset& train = *opened.splits.train;
  DataFacts facts{
      .task = opened.config.task,
      .samples = std::llround(static_cast<double>(train.size()) * (holds_out ? 1 - kHeldOut : 1))};
  if (train.find_field(Field::Kind::kImage) == nullptr) return facts;
  std::vector<Size> sizes;
  for (const int64_t index : some_samples(train, kImagesToSee)) {
    refusal_of([&] { sizes.push_back(train.image(index).size()); });
  }
  if (sizes.empty()) return facts;
  std::ranges::sort(sizes, {}, &Size::area);
  const Size usual = sizes[sizes.size() / 2];
  log::info("size: most images have about ", usual, " pixels");
  facts.shorter_side = std::min(usual.width, usual.height);
  facts.longer_side = usual.longer();
  return facts;
}

/// The keys come in the order of the reference page.
std::string text_of(const StarterConfig& recipe) {
  std::string text =
      cat("# yaml-language-server: $schema=", kSchemaName,
          "\n# `cairn keys WORD` explains any key. Paths start from the working folder.\n");
  Config config;
  std::vector<std::pair<std::string, std::string>> sections;
  for (const Key& key : bind_keys(config)) {
    if (!recipe.keys.contains(key.name)) continue;
    const std::string value = yaml_value(recipe.keys.at(key.name));
    const size_t dot = key.name.find('.');
    if (dot == std::string::npos) {
      text += cat(key.name, ": ", value, "\n");
      continue;
    }
    const std::string name = key.name.substr(0, dot);
    auto section = std::ranges::find(sections, name, &decltype(sections)::value_type::first);
    if (section == sections.end()) section = sections.insert(section, {name, ""});
    section->second += cat("  ", key.name.substr(dot + 1), ": ", value, "\n");
  }
  for (const auto& [name, lines] : sections) {
    const auto comment = recipe.comments.find(name);
    text += cat("\n", comment == recipe.comments.end() ? "" : cat("# ", comment->second, "\n"),
                name, ":\n", lines);
  }
  return text;
}

}  // namespace

void init_config(FileSystem& files, const InitRequest& request) {
  if (files.exists(request.output)) {
    refuse(request.output, " exists already; remove it, or name another file with -o");
  }
  if (!is_utf8(request.data)) {
    refuse("a config cannot name ", request.data, ", which is not UTF-8; rename it");
  }
  const Json chosen = keys_set_by(request.overrides);
  DataSurvey survey = survey_data(files, request.data);
  if (chosen.contains("task")) survey.tasks = {chosen.at("task").get<std::string>()};
  Json data = {{"data.train", survey.train.string()}};
  if (survey.val && !chosen.contains("data.val_split")) data["data.val"] = survey.val->string();
  data.update(chosen);

  const TrainingData opened = open_for_any(files, survey.tasks, data);
  const bool holds_out = !opened.splits.val && !chosen.contains("data.val");
  log::info("found: ", opened.splits.train->size(), " training and ",
            opened.splits.val ? opened.splits.val->size() : 0, " validation samples for ",
            opened.config.task);
  StarterConfig recipe = starter_config(facts_of(opened, holds_out));
  if (!opened.splits.classes.empty()) {
    log::info(opened.config.task == "regression" ? "targets: " : "classes: ",
              join_some(opened.splits.classes));
  }
  if (holds_out) {
    log::info("there is no data for validation, so a fifth will be held out");
    recipe.keys["data.val_split"] = kHeldOut;
  }
  // The recipe's weights would not fit a model of the user's choice.
  if (chosen.contains("model.name") &&
      chosen.at("model.name") != recipe.keys.value("model.name", "")) {
    recipe.keys.erase("model.weights");
    recipe.comments.erase("model");
  }
  recipe.keys.emplace("model.name", find_task(opened.config).default_model);
  recipe.keys.update(
      {{"task", opened.config.task}, {"output", cat("runs/", request.output.stem())}});
  recipe.keys.update(data);
  config_of(recipe.keys);

  make_lasting_folders(files, request.output.parent_path());
  replace_file(files, request.output.parent_path() / kSchemaName, config_schema().dump(1) + "\n");
  replace_file(files, request.output, text_of(recipe));
}

}  // namespace cairn
