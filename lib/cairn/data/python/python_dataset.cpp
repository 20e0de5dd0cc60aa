#include "cairn/data/python/python_dataset.h"

#include <algorithm>
#include <numeric>

#include "cairn/core/hash.h"
#include "cairn/core/log.h"
#include "cairn/core/random.h"
#include "cairn/data/loader.h"
#include "cairn/data/sources/class_names.h"
#include "cairn/data/sources/formats.h"
#include "cairn/data/sources/targets.h"
#include "cairn/dist/batch_plan.h"
#include "cairn/launch/dist_env.h"
#include "cairn/launch/watchdog.h"

namespace cairn {
namespace {

/// Stands for the dataset while nothing but its size is known.
class BareDataset final : public Dataset {
 public:
  explicit BareDataset(const Workers& workers) : size_(workers.description().at("size")) {}
  int64_t size() const override { return size_; }
  FieldValue read(int64_t /*index*/, const Field& /*field*/) const override { return {}; }
  std::string fingerprint() const override { return ""; }

 private:
  int64_t size_;
};

ClassList numbered_classes(size_t count) {
  ClassList classes;
  for (size_t number = 0; number < count; ++number) classes.push_back(cat(number));
  return classes;
}

void require_fitting_keys(const DatasetSource& source) {
  const Config& config = source.config;
  if (source.is_part) {
    config.refuse_key(source.key(), "has a Python dataset among others; join them in Python, with ",
                      "torch.utils.data.ConcatDataset");
  }
  if (!source.is_training()) return;
  if (config.data.val_split) {
    config.refuse_key(
        "data.val_split", "cannot see which samples of a Python dataset belong ",
        "together, or turn its augmentation off; split it in Python, and set data.val");
  }
  refuse_unless_default(
      config,
      {"data.images", "data.labels", "data.group_column", "data.cache", "data.cache_side",
       "data.shuffle_window", "data.mask_values", "data.ignore_values"},
      "a Python dataset");
}

/// Returns what processes of their own make of a dataset. A run that is under way has its
/// fingerprint to go by.
std::string testify(const DatasetSource& source) {
  require_fitting_keys(source);
  if (source.is_under_way() || source.is_for_prediction) return "";
  Workers workers(source, /*apart=*/true);
  return json_text(testimony_of(workers, probe(workers, BareDataset(workers))));
}

}  // namespace

PythonDataset::PythonDataset(const DatasetSource& source, const std::string& listing)
    : config_(source.config.data),
      workers_(source, /*apart=*/false),
      size_(workers_.description().at("size")),
      seed_(source.config.seed),
      threads_(std::max<int64_t>(
          loader_options(source.config, 1, read_dist_env().core_share()).workers, 1)) {
  // Another node's processor may round differently, so there the fingerprint must do.
  if (listing.empty() || read_dist_env().rank > 0) {
    probes_ = probe(workers_, *this);
  } else {
    const Json testimony = Json::parse(listing);
    require_same_tables(workers_, testimony);
    probes_ = probe(workers_, *this, testimony.at("fingerprints").size());
    require_same_samples(workers_, *this, probes_, testimony);
  }

  std::vector<Field> fields = source.tensors.empty() ? image_fields() : std::vector<Field>();
  for (const TensorDescription& tensor : source.tensors) {
    fields.push_back({.name = tensor.name, .kind = Field::Kind::kTensor});
  }
  set_fields(fields);
  if (source.labels == Labels::kNone) return;
  fields.push_back(target_field(source));
  set_fields(std::move(fields));
  if (source.is_training() || source.is_for_prediction || source.labels == Labels::kMask) return;
  for (int64_t index = 0; index < size_; ++index) labels(index);  // It refuses a wrong one now.
}

Field PythonDataset::target_field(const DatasetSource& source) {
  if (source.wants_numbers()) {
    const size_t count = draw(std::array{unaugmented(0)}).contents().targets.front().size();
    return Field::targets(name_targets(source, count, workers_.description().at("classes")));
  }
  ClassList classes = choose_classes(source);
  if (source.labels == Labels::kBoxes) return Field::boxes(std::move(classes));
  if (source.labels == Labels::kMask) {
    if (classes.size() < 2 || std::ssize(classes) > Mask::kMostClasses) {
      refuse(workers_.name(), " has ", counted(std::ssize(classes), "class", "classes"),
             ", but masks need from 2 to ", Mask::kMostClasses,
             ", with the background; number them from 0, with 255 for what is ignored, and name "
             "them in the attribute `classes`");
    }
    return Field::mask(std::move(classes));
  }
  return source.wants_label_lists() ? Field::labels(std::move(classes))
                                    : Field::label(std::move(classes));
}

std::vector<Field> PythonDataset::image_fields() const {
  // Larger images of one size are photographs, which the model is not to get whole.
  constexpr int64_t kMaxOwnSide = 256;
  const at::Tensor first =
      draw(std::array{unaugmented(0)}).contents().tensors.front().to(at::kMeta);
  if (first.is_floating_point()) {
    Field field = Field::image();
    field.prepared = {
        {.width = static_cast<int>(first.size(3)), .height = static_cast<int>(first.size(2))},
        first.size(1)};
    return {field};
  }
  const int64_t side = first.size(1);
  const bool has_own_side = probes_.largest.size() == 1 && side <= kMaxOwnSide &&
                            probes_.largest.front() == std::vector<int64_t>{side, side, 3};
  return {Field::image(has_own_side ? std::optional(side) : std::nullopt)};
}

ClassList PythonDataset::choose_classes(const DatasetSource& source) {
  const ClassList own = source.class_names ? read_named_class_file(source).names
                                           : workers_.description().at("classes").get<ClassList>();
  // Training data that has no names for its classes may still number them as this does.
  const bool shares_numbers = source.classes == numbered_classes(own.size());
  if (!own.empty() && !source.classes.empty() && !source.is_for_prediction && !shares_numbers) {
    class_of_ = map_classes(own, source.classes, source.path);
    return source.classes;
  }
  ClassList classes = source.classes.empty() ? own : source.classes;
  if (classes.empty()) classes = source.run_classes.value_or(ClassList());
  if (classes.empty()) {
    size_t count = 0;
    if (source.labels == Labels::kClasses) {
      count = draw(std::array{unaugmented(0)}).contents().targets.front().size();
    } else {
      for (const Json& target : all_targets()) {
        if (target.is_number()) count = std::max(count, target.get<size_t>() + 1);
        for (size_t box = 0; target.is_array() && box < target.size(); ++box) {
          count = std::max(count, target[box].at(4).get<size_t>() + 1);
        }
      }
    }
    classes = numbered_classes(count);
  }
  class_of_.resize(classes.size());
  std::iota(class_of_.begin(), class_of_.end(), 0);
  return classes;
}

const Json& PythonDataset::all_targets() const {
  constexpr int64_t kWorthTelling = 10'000;
  const std::scoped_lock lock(targets_mutex_);
  if (!targets_.is_null()) return targets_;
  Json targets = workers_.ask({{"call", "list_labels"}}).at("targets");
  if (std::ssize(targets) == size_) return targets_ = std::move(targets);
  if (size_ >= kWorthTelling) {
    log::info("data: loading all of ", workers_.name(), " for its labels");
  }
  Json::array_t found(static_cast<size_t>(size_));
  const int64_t at_once = samples_per_draw();
  for_each_watched(divide_up(size_, at_once), threads_, [&](int64_t number) {
    std::vector<SampleRef> samples;
    for (int64_t index = number * at_once; index < std::min(size_, (number + 1) * at_once);
         ++index) {
      samples.push_back(unaugmented(index));
    }
    std::ranges::copy(workers_.draw(samples).targets, found.begin() + number * at_once);
  });
  return targets_ = std::move(found);
}

Draw PythonDataset::draw(std::span<const SampleRef> samples) const {
  Draw::Contents contents = workers_.draw(samples);
  if (config_.has_levels()) contents.channels = config_.input_channels();
  return {*this, class_of_, std::move(contents)};
}

SampleRef PythonDataset::unaugmented(int64_t index) const {
  return {.index = index, .random_key = random_key(seed_, Purpose::kAugmentation, -1, index)};
}

int64_t PythonDataset::samples_per_draw() const {
  constexpr int64_t kBytesPerDraw = int64_t{8} << 20;
  if (find_field(Field::Kind::kImage) == nullptr) return INT32_MAX;
  return std::clamp<int64_t>(kBytesPerDraw / probes_.bytes_per_sample, 4, 256);
}

int64_t PythonDataset::worker_bytes(int64_t workers, int64_t batch) const {
  const Json request = {{"call", "measure_memory"}};
  // A worker has the samples, and their copy in the shared memory.
  const int64_t each = workers_.ask(request).at("own").get<int64_t>() +
                       2 * std::min(batch, samples_per_draw()) * probes_.bytes_per_sample;
  return workers_.ask_holder(request).at("all").get<int64_t>() + workers * each;
}

FieldValue PythonDataset::read(int64_t index, const Field& field) const {
  if ((field.has_classes() && field.kind != Field::Kind::kMask) ||
      field.kind == Field::Kind::kNumbers) {
    return read_target(all_targets().at(static_cast<size_t>(index)), class_of_, *this, index);
  }
  if (field.kind == Field::Kind::kTensor) {
    fail("the tensors of ", workers_.name(), " must be drawn");
  }
  return draw(std::array{unaugmented(index)}).read(0, field);
}

std::string PythonDataset::fingerprint() const {
  Hasher hasher;
  for (const Json& table : workers_.description().at("tables")) hasher.add(table.at(1).dump());
  for (const std::string& pair : probes_.coarse_fingerprints) hasher.add(pair);
  return hasher.hex();
}

std::string PythonDataset::sample_origin(int64_t index) const {
  return cat("sample ", index, " of ", workers_.name());
}

DatasetFormat python_format() {
  return {.matches =
              [](const DatasetSource& source) {
                if (source.path.extension() == ".py") {
                  PythonName::of_key(source.config, source.key(), source.path);
                }
                if (PythonName::parse(source.path)) return true;
                if (source.tensors.empty()) return false;
                source.config.refuse_key(source.key(), "is ", source.path,
                                         ", but task: ", source.config.task,
                                         " takes a Python dataset, as in job.py:train_set");
              },
          .open =
              [](const DatasetSource& source, const std::string& listing) {
                return std::make_unique<PythonDataset>(source, listing);
              },
          .list = testify};
}

}  // namespace cairn
