#include "cairn/data/python/workers.h"

#include <ATen/ops/from_blob.h>

#include <array>

#include "cairn/core/random.h"
#include "cairn/formats/tensor_file.h"

namespace cairn {
namespace {

Json request_to_open(const DatasetSource& source, const PythonName& dataset) {
  constexpr std::array kLabelWords{"class", "none", "boxes", "classes", "numbers", "mask"};
  const Config& config = source.config;
  Json inputs = Json::array();
  for (const TensorDescription& tensor : source.tensors) {
    inputs.push_back({{"name", tensor.name},
                      {"type", tensor.type},
                      {"least", tensor.least},
                      {"most", tensor.most}});
  }
  Json collate;
  if (config.data.collate) {
    const PythonName function = PythonName::of_key(config, "data.collate", *config.data.collate);
    require_named(config, function.file);
    collate = function.to_json();
  }
  const Labels labels = source.is_for_prediction ? Labels::kNone : source.labels;
  return {{"call", "open_dataset"},
          {"dataset", dataset.to_json()},
          {"labels", kLabelWords.at(static_cast<size_t>(labels))},
          {"inputs", inputs},
          {"keeps_grey", config.data.channels == 1},
          {"padding", config.data.padding},
          {"collate", collate}};
}

}  // namespace

Workers::Workers(const DatasetSource& source, bool apart)
    : name_(source.path), timeout_s_(source.config.data.timeout_s) {
  for (const TensorDescription& tensor : source.tensors) types_.push_back(type_named(tensor.type));
  const PythonName dataset = PythonName::of_key(source.config, source.key(), name_);
  holder_ =
      std::make_shared<PythonProcess>(PythonProcess::importing(source.config, dataset.file, apart),
                                      name_, request_to_open(source, dataset));
  description_ = holder_->description();
  if (description_.at("size") == 0) refuse(name_, " has no samples");
}

std::shared_ptr<PythonProcess> Workers::lease() {
  const std::scoped_lock lock(mutex_);
  if (idle_.empty()) idle_.push_back(std::make_unique<PythonProcess>(holder_, name_));
  PythonProcess* const worker = idle_.back().release();
  idle_.pop_back();
  return {worker, [this](PythonProcess* returned) {
            const std::scoped_lock returning(mutex_);
            idle_.emplace_back(returned);
          }};
}

void Workers::renew() {
  const std::scoped_lock lock(mutex_);
  idle_.clear();
}

Draw::Contents Workers::draw(std::span<const SampleRef> samples) {
  Draw::Contents contents;
  std::vector<uint64_t> keys;
  for (const SampleRef& sample : samples) {
    contents.indices.push_back(sample.index);
    keys.push_back(sample.random_key);
  }
  const std::shared_ptr<PythonProcess> worker = lease();
  Json answer =
      worker->ask({{"call", "load"},
                   {"indices", contents.indices},
                   {"keys", keys},
                   {"batch_key", random_key(static_cast<int64_t>(keys.front()), Purpose::kMixing)}},
                  timeout_s_);
  worker->shared(0, answer.at("end"));  // The memory moves when it grows.
  for (const Json& placed : answer.at("tensors")) {
    const size_t number = contents.tensors.size();
    at::ScalarType type = types_.empty() ? at::kByte : types_.at(number);
    // Any masks come after the images.
    const bool is_mask = types_.empty() && number == answer.at("are_floats").size();
    if (types_.empty() && !is_mask && answer.at("are_floats").at(number) == true) type = at::kFloat;
    if (is_mask) type = at::kShort;
    const auto shape = placed.at(1).get<std::vector<int64_t>>();
    const auto length = static_cast<int64_t>(bytes_for_shape(shape, type));
    (is_mask ? contents.masks : contents.tensors)
        .push_back(at::from_blob(worker->shared(placed.at(0), length).data(), shape, type));
  }
  contents.targets = std::move(answer["targets"]);
  contents.memory = worker;
  return contents;
}

}  // namespace cairn
