#include "cairn/weights/load.h"

#include <algorithm>
#include <functional>
#include <set>

#include "cairn/checkpoint/restore.h"
#include "cairn/checkpoint/run_folder.h"
#include "cairn/core/log.h"
#include "cairn/formats/safetensors.h"
#include "cairn/models/model_file.h"
#include "cairn/weights/adapt.h"
#include "cairn/weights/frozen.h"
#include "cairn/weights/published.h"

namespace cairn {
namespace {

constexpr size_t kMaxShownLength = 100;

/// Where timm, YOLOv5, Lightning, torchvision, fastai and PyTorch's tutorials keep the weights.
/// They are a dictionary or a whole module.
const Pickled& find_state_dict(const TorchFile& file, bool ema,
                               const std::optional<std::string>& chosen) {
  const std::vector<std::string> keys =
      ema ? std::vector<std::string>{"state_dict_ema", "model_ema", "ema"}
          : std::vector<std::string>{"state_dict", "model", "model_state_dict", "model_state",
                                     "net"};
  const auto has_tensors = [](const Pickled* found) {
    if (TorchFile::is_module(found)) return true;
    return found != nullptr && found->kind == Pickled::Kind::kDictionary &&
           std::ranges::any_of(found->items,
                               [](const Pickled* item) { return TorchFile::is_tensor(*item); });
  };
  const Pickled& root = file.root();
  if (chosen && has_tensors(root.find(*chosen))) return *root.find(*chosen);
  for (const std::string& key : keys) {
    if (has_tensors(root.find(key))) return *root.find(key);
  }
  if (!ema && has_tensors(&root)) return root;
  std::vector<std::string> own;
  for (size_t i = 0; root.kind == Pickled::Kind::kDictionary && i < root.items.size(); i += 2) {
    own.push_back(in_quotes(root.items[i]->text.substr(0, kMaxShownLength)));
  }
  refuse(file.path(), " has no ", ema ? "EMA weights" : "state_dict", " under ", join(keys, ", "),
         ema ? "" : " or at its top",
         own.empty()
             ? ""
             : "; its keys are " + join_some(own) + ", and model.weights_prefix can name one");
}

/// Such as Lightning's "model.": the prefix under which the file has the most of `wanted`. If
/// several have as many, the user must choose.
std::string common_prefix(const TensorFile& file, const NamedTensors& wanted,
                          const std::string& chosen) {
  std::set<std::string_view> names;
  for (const NamedTensor& named : wanted) names.insert(named.name);
  std::map<std::string, int64_t> matches;
  for (const auto& entry : file.entries()) {
    const std::string_view name = entry.first;
    for (size_t start = 0; start < name.size();
         start = std::min(name.find('.', start), name.size()) + 1) {
      if (names.contains(name.substr(start))) ++matches[std::string(name.substr(0, start))];
    }
  }
  for (const std::string& prefix : {chosen, chosen + "."}) {
    if (!chosen.empty() && matches.contains(prefix)) return prefix;
  }
  if (matches.empty()) return "";
  const auto best =
      std::ranges::max_element(matches, {}, [](const auto& match) { return match.second; });
  std::vector<std::string> rivals;
  for (const auto& [prefix, count] : matches) {
    if (count == best->second) rivals.push_back(in_quotes(prefix.substr(0, kMaxShownLength)));
  }
  // A few names, such as "conv1.weight", also end the names of any model's inner blocks.
  if (rivals.size() > 1 && !best->first.empty() && 2 * best->second > std::ssize(wanted)) {
    refuse(file.path(), " holds several sets of weights, whose names begin with ",
           join_some(rivals), "; set model.weights_prefix to one of those");
  }
  return best->first;
}

/// A file may have a tied tensor under only one of its names, and not the first.
void use_other_names(TensorFile& file, const NamedTensors& into, const NamedTensors& known) {
  std::map<std::string, std::string> first_names;
  for (const NamedTensor& named : into) {
    if (file.entries().contains(named.name)) continue;
    for (const NamedTensor& other : known) {
      if (other.tensor.is_same(named.tensor)) first_names[other.name] = named.name;
    }
  }
  file.rename([&first_names](const std::string& name) {
    return first_names.contains(name) ? first_names.at(name) : name;
  });
}

NamedTensors tensors_under(const std::string& prefix, const NamedTensors& all) {
  NamedTensors found = all;
  std::erase_if(found, [&](const NamedTensor& named) { return !named.name.starts_with(prefix); });
  return found;
}

/// Only the part of the head that depends on the classes may start anew, if the file has the rest.
std::string replaceable_part(const TensorFile& file, const NamedTensors& into,
                             const std::string& head, const std::string& part) {
  if (!part.starts_with(head)) return head;
  NamedTensors rest = tensors_under(head, into);
  std::erase_if(rest, [&](const NamedTensor& named) { return named.name.starts_with(part); });
  return file.mismatches(rest).empty() ? part : head;
}

/// Weights that the backbone has no place for make the rest another network, which nobody trained.
/// Extra heads and tables do no harm.
void require_whole_backbone(const TensorFile& file, const NamedTensors& known,
                            const std::string& head) {
  const auto is_of_backbone = [&](const std::string& name) {
    if (name == "dist_token" || name == "reg_token" || name.starts_with("norm_pre.")) return true;
    if (name.starts_with(head) || !(name.ends_with("weight") || name.ends_with("gamma"))) {
      return false;
    }
    // It lies in a numbered block, within a module that this model has too.
    for (size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
      const size_t length = name.find('.', dot + 1) - dot - 1;
      if (parse_integer(name.substr(dot + 1, length))) {
        return !tensors_under(name.substr(0, dot + 1), known).empty();
      }
    }
    return false;
  };
  std::vector<std::string> extra = file.names_other_than(known);
  std::erase_if(extra, std::not_fn(is_of_backbone));
  if (extra.empty()) return;
  refuse(file.path(),
         " is for a deeper or another network than model.name, which has no place for ",
         join_some(extra));
}

/// Which of `into` the file is to give as they are, as a letter for each. Those that it gives in
/// another form are filled here.
std::string choose_tensors(const TensorFile& file, const NamedTensors& into,
                           const NamedTensors& known, const std::string& head,
                           const HeadClasses& classes, const Config& config) {
  // Weights that have brought their own size need no other positions.
  const bool may_resize =
      config.data.more_image_size.empty() || !config.is_from_model("data.image_size");
  const NamedTensors in_head = tensors_under(head, into);
  const bool keeps_head =
      !classes.differ() && (file.mismatches(in_head).empty() || in_head.size() == into.size());
  std::string choices;
  NamedTensors taken;
  for (const NamedTensor& named : into) {
    // BatchNorm has had this counter only since PyTorch 0.4.1.
    const bool is_optional =
        named.name.ends_with("num_batches_tracked") && !file.entries().contains(named.name);
    const bool takes = !is_optional && (keeps_head || !named.name.starts_with(head)) &&
                       !(may_resize && resize_positions(file, named, config.data)) &&
                       !adapt_channels(file, named, config.data.input_channels());
    choices += takes ? 'y' : 'n';
    if (takes) taken.push_back(named);
  }
  if (file.mismatches(taken).empty()) require_whole_backbone(file, known, head);
  require_fit(file, taken, known);
  if (keeps_head) return choices;
  const int64_t rows =
      classes.differ() ? take_rows_by_class(file, in_head, classes.theirs, classes.ours) : 0;
  const std::vector<std::string> mismatches = file.mismatches(in_head);
  log::info("weights: starting a new head, since ",
            mismatches.empty() ? "it is for other classes" : join_some(mismatches),
            rows == 0
                ? ""
                : cat("; it keeps the rows of ", counted(rows, "class", "classes"), " by name"));
  return choices;
}

}  // namespace

std::string without_wrappers(const std::string& name) {
  constexpr std::string_view kCompiled = "_orig_mod.";
  constexpr std::string_view kParallel = "module.";
  std::string bare;
  for (const char character : name) {
    bare += character;
    if (bare.ends_with(kCompiled)) bare.resize(bare.size() - kCompiled.size());
    if (bare == kParallel) bare.clear();
  }
  return bare;
}

std::pair<Checkpoint, std::unique_ptr<TensorFile>> open_saved_weights(FileSystem& files,
                                                                      const Path& path, bool ema) {
  const std::string name = ema ? "ema.safetensors" : "model.safetensors";
  const Checkpoint checkpoint = find_checkpoint(files, path, name);
  if (!checkpoint.has_file(name)) refuse(checkpoint.folder, " has no EMA weights");
  return {checkpoint, std::make_unique<SafetensorsReader>(files, checkpoint.folder / name)};
}

std::unique_ptr<TensorFile> open_weights(FileSystem& files, const std::string& source, bool ema,
                                         const std::optional<std::string>& key) {
  Path path = source;
  if (is_published_model(files, source)) {
    path = published_weights(files, source);
  } else if (files.is_folder(path) || is_best_without_link(files, path)) {
    auto [checkpoint, weights] = open_saved_weights(files, path, ema);
    Config config = checkpoint.config();
    if (const auto run = run_folder_of(files, checkpoint)) recover_model_file(files, config, *run);
    return with_frozen_weights(std::move(weights), checkpoint, config);
  }
  if (!TorchFile::has_signature(read_start(*files.open(path), 32))) {
    if (ema) refuse(source, " has only one set of weights, and no EMA");
    return std::make_unique<SafetensorsReader>(files, path);
  }
  auto file = std::make_unique<TorchFile>(files, path);
  const Pickled& weights = find_state_dict(*file, ema, key);
  if (TorchFile::is_module(&weights)) {
    file->adopt_module(weights);
  } else {
    file->adopt_all(weights);
  }
  return file;
}

void load_weights(FileSystem& files, ProcessGroup& group, const Config& config,
                  const Model& network, const std::string& head, const HeadClasses& classes) {
  const ModelConfig& model = config.model;
  const NamedTensors into = network.tensors();
  const NamedTensors known = network.state_dict();
  std::unique_ptr<TensorFile> file;
  std::string choices;
  group.on_leader([&] {
    file = open_weights(files, model.weights.value(), model.weights_ema, model.weights_prefix);
    if (model.weights_prefix || !file->mismatches(into).empty()) {
      file->rename(without_wrappers);
      rename_torchvision_ssdlite(*file, into);
      const std::string prefix =
          common_prefix(*file, into, without_wrappers(model.weights_prefix.value_or("")));
      const auto* const pickled = dynamic_cast<const TorchFile*>(file.get());
      if (const auto& chosen = model.weights_prefix;
          chosen && !prefix.starts_with(without_wrappers(*chosen)) &&
          (pickled == nullptr || pickled->root().find(*chosen) == nullptr)) {
        refuse(file->path(), " has no weights under model.weights_prefix, which is ",
               in_quotes(*chosen));
      }
      const bool is_other_set = model.weights_prefix && !prefix.empty();
      file->rename([&](const std::string& name) {
        if (name.starts_with(prefix)) return name.substr(prefix.size());
        return is_other_set ? "(not chosen) " + name : name;
      });
    }
    use_other_names(*file, into, known);
    require_same_frozen(*file, network.frozen_tensors());
    choices = choose_tensors(*file, into, known,
                             replaceable_part(*file, into, head, classes.prefix), classes, config);
  });
  choices = group.broadcast(choices);
  NamedTensors taken;
  NamedTensors kept;
  for (size_t i = 0; i < into.size(); ++i) (choices[i] == 'y' ? taken : kept).push_back(into[i]);
  read_and_broadcast(group, file.get(), taken);
  broadcast_tensors(group, kept);
}

}  // namespace cairn
