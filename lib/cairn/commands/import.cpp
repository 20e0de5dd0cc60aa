#include <algorithm>

#include "cairn/checkpoint/restore.h"
#include "cairn/commands/commands.h"
#include "cairn/commands/timm_arguments.h"
#include "cairn/config/print.h"
#include "cairn/config/python_name.h"
#include "cairn/config/reader.h"
#include "cairn/core/log.h"
#include "cairn/data/sources/image_listing.h"
#include "cairn/setup/load_config.h"
#include "cairn/setup/resume_check.h"
#include "cairn/train/output/checkpointer.h"
#include "cairn/train/train_state.h"
#include "cairn/weights/load.h"

namespace cairn {
namespace {

/// A checkpoint of timm's train.py.
class TimmCheckpoint {
 public:
  TimmCheckpoint(FileSystem& files, const Path& path) : file_(files, path) {}

  const Pickled* find(const char* key) const { return file_.root().find(key); }

  /// timm saves the number of the epoch that has just ended, from 0. Version 1 saved the next
  /// one's.
  int64_t epochs_done() const {
    const bool is_old = find("version") == nullptr || find("version")->integer < 2;
    return std::clamp<int64_t>(need(file_.root(), "epoch").integer, 0, 1'000'000) +
           (is_old ? 0 : 1);
  }

  void fill(TrainState& state, const Config& config, ProcessGroup& alone) {
    const int64_t steps = epochs_done() * state.progress.steps_per_epoch();
    const std::vector<std::string> order =
        load(need(file_.root(), "state_dict"), state.model.tensors(), alone);
    if (state.ema && find("state_dict_ema") != nullptr) {
      load(*find("state_dict_ema"), state.ema->tensors(), alone);
      state.ema->restore_scalars({{"updates", steps}});
    } else if (state.ema) {
      state.ema->copy_live();
    }
    fill_optimizer(state, order, config, steps, alone);
    const Pickled* scaler = find("amp_scaler");
    if (state.scaler && scaler != nullptr && scaler->find("scale") != nullptr) {
      state.scaler->restore_scalars({{"scale", need(*scaler, "scale").number},
                                     {"growth_counter", need(*scaler, "_growth_tracker").integer}});
    }
    state.progress.skip_epochs(epochs_done());
  }

 private:
  const Pickled& need(const Pickled& within, const char* key) const {
    const Pickled* found = within.find(key);
    if (found == nullptr) {
      refuse(file_.path(), " has no ", in_quotes(key),
             ", so it is not a training checkpoint of timm's; "
             "to start a run from its weights, set model.weights");
    }
    return *found;
  }

  /// Returns the dictionary's names in its order.
  std::vector<std::string> load(const Pickled& dictionary, const NamedTensors& into,
                                ProcessGroup& alone) {
    file_.forget_entries();
    std::vector<std::string> names = file_.adopt_all(dictionary);
    std::ranges::transform(names, names.begin(), without_wrappers);
    file_.rename(without_wrappers);
    read(into, alone);
    return names;
  }

  void read(const NamedTensors& into, ProcessGroup& alone) const {
    require_fit(file_, into, into);
    read_and_broadcast(alone, &file_, into);
  }

  /// PyTorch numbers the parameters through its groups. timm's are those without decay and those
  /// with it, or one for all. With layer decay each layer has both, in the order of their first
  /// parameters.
  std::vector<std::string> parameters_by_number(const Model& model, const Config& config,
                                                const std::vector<std::string>& order,
                                                size_t groups) const {
    ParameterTable parameters = model.table();
    std::erase_if(parameters, [](const Parameter& row) { return row.role == Role::kBuffer; });
    std::ranges::sort(parameters, {},
                      [&](const Parameter& named) { return std::ranges::find(order, named.name); });
    std::map<std::pair<int64_t, bool>, size_t> places;
    std::map<size_t, std::vector<std::string>> members;
    for (const Parameter& named : parameters) {
      size_t place = groups == 2 && named.decays ? 1 : 0;
      if (config.optimizer.layer_decay) {
        place = places.emplace(std::pair(named.layers_to_head, named.decays), places.size())
                    .first->second;
      }
      members[place].push_back(named.name);
    }
    if (members.size() != groups) {
      refuse(file_.path(), " has ", groups, " groups of parameters, but these settings make ",
             members.size(), "; check optimizer.layer_decay");
    }
    std::vector<std::string> names;
    for (const auto& group : members) std::ranges::copy(group.second, std::back_inserter(names));
    return names;
  }

  void fill_optimizer(TrainState& state, const std::vector<std::string>& order,
                      const Config& config, int64_t updates, ProcessGroup& alone) {
    const Pickled& saved = need(file_.root(), "optimizer");
    const std::vector<const Pickled*>& groups = need(saved, "param_groups").items;
    const auto names = parameters_by_number(state.model, config, order, groups.size());
    // LAMB counts its steps by group.
    if (const Pickled* step = groups.front()->find("step")) updates = step->integer;
    const std::vector<const Pickled*>& items = need(saved, "state").items;
    file_.forget_entries();
    for (size_t i = 0; i + 1 < items.size(); i += 2) {
      const auto number = static_cast<size_t>(items[i]->integer);
      if (number >= names.size()) {
        refuse(file_.path(), " has optimizer state for more parameters than the model has");
      }
      file_.adopt_all(*items[i + 1], names[number] + ".");
      if (const Pickled* step = items[i + 1]->find("step")) {
        updates = step->is_numeric() ? step->integer
                                     : file_.read(names[number] + ".step").item<int64_t>();
      }
    }
    NamedTensors slots = state.optimizer->tensors();
    if (config.optimizer.momentum == 0 && config.optimizer.name != "muon") {
      std::erase_if(
          slots, [](const NamedTensor& slot) { return slot.name.ends_with(".momentum_buffer"); });
    }
    if (const auto mismatches = file_.mismatches(slots); !mismatches.empty()) {
      refuse(file_.path(), " does not hold the state of ", config.optimizer.name, ": ",
             join_some(mismatches));
    }
    read_and_broadcast(alone, &file_, slots);
    state.optimizer->restore_scalars({{"updates", updates}});
  }

  TorchFile file_;
};

bool is_yaml(const Path& path) {
  const std::string extension = extension_of(path.native());
  return extension == "yaml" || extension == "yml";
}

/// The config file and the overrides win over timm's arguments.
Config merge_settings(FileSystem& files, const ImportRequest& request, Config given,
                      const Json& args) {
  distrust_python(given);
  if (request.config_file) given = read_config(files, *request.config_file, std::move(given));
  apply_overrides(given, request.overrides);
  if (args.is_object()) scale_timm_rate(given, args);
  Config config = finish_config(std::move(given), {}, request.path);
  if (args.is_object()) take_timm_preprocessing(files, config, args);
  return config;
}

void require_global_batch(const Config& config, const Json& args, const std::string& origin) {
  if (args.contains("world_size") || config.origins.at("train.global_batch") != origin) return;
  refuse(origin,
         " does not say how many GPUs timm had; add --set train.global_batch=N, where N is ",
         config.train.global_batch, " times their number");
}

void import_arguments(FileSystem& files, const ImportRequest& request) {
  const Json args = with_timm_defaults(read_timm_arguments(files, request.path), request.path);
  Config config = merge_settings(
      files, request, config_from_timm(files, args, request.path, request.without), args);
  Path file = Path(config.output) / "config.yaml";
  if (is_yaml(config.output)) {
    file = std::exchange(config.output, Path(config.output).replace_extension());
  }
  if (files.exists(file)) refuse(file, " already exists; choose another --output");
  require_global_batch(config, args, request.path);
  make_lasting_folders(files, file.parent_path());
  replace_file(files, file, config_to_yaml(config));
  log::info("wrote the config; train with: cairn train -c ", file);
}

}  // namespace

void import_checkpoint(FileSystem& files, const ImportRequest& request) {
  if (!files.is_file(request.path)) refuse(request.path, " is not a file");
  if (is_yaml(request.path)) {
    import_arguments(files, request);
    return;
  }
  TimmCheckpoint source(files, request.path);
  const Path beside = request.path.parent_path() / "args.yaml";
  Config given;
  Json args;
  if (const Pickled* pickled = source.find("args")) {
    args = with_timm_defaults(TorchFile::fields_of(*pickled), request.path);
    given = config_from_timm(files, args, cat(request.path, "'s args"), request.without);
  } else if (files.is_file(beside)) {
    args = with_timm_defaults(read_timm_arguments(files, beside), beside);
    given = config_from_timm(files, args, beside, request.without);
  } else if (!request.config_file) {
    refuse(request.path,
           " has no args, and there is no args.yaml beside it; give the run's settings with -c");
  }
  RunSetup setup{.config = resolve_defaults(merge_settings(files, request, std::move(given), args)),
                 .checkpoint = {},
                 .folder = {}};

  if (args.is_object()) require_global_batch(setup.config, args, beside);

  ProcessGroup alone{DistEnv()};
  const TrainingData opened = open_training_data(files, alone, setup.config);
  const Config& config = opened.config;
  const Splits& data = opened.splits;
  TrainState state(config, data, at::kCPU);
  source.fill(state, config, alone);

  setup.folder = std::make_unique<RunFolder>(files, config.output);
  if (!setup.folder->steps().empty()) {
    refuse(config.output, " already holds checkpoints; choose another --output");
  }
  setup.folder->lock();
  const Layout layout{.build = "timm",
                      .device = "unknown",
                      .hardware = "unknown",
                      .micro_batch = config.train.micro_batch.value_or(config.train.global_batch)};
  RunOutput output(files, alone, config, setup, state.progress);
  std::optional<Snapshot> no_snapshot;
  Checkpointer checkpointer(config.checkpoint, alone, output,
                            {.state = state.parts(),
                             .progress = state.progress,
                             .snapshot = no_snapshot,
                             .describe = [&] { return describe_run(config, data, layout); }});
  checkpointer.save();
  checkpointer.finish();
  output.events().end("stopped");
  log::info("imported ", config.model.name, " after ", counted(source.epochs_done(), "epoch"),
            " of ", config.total_epochs(), "; continue with: cairn train --resume ",
            for_shell(config.output));
}

}  // namespace cairn
