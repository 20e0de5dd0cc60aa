#include "cairn/data/sources/targets.h"

#include <cmath>
#include <set>

#include "cairn/core/hash.h"
#include "cairn/core/text_file.h"
#include "cairn/data/mapped_dataset.h"

namespace cairn {
namespace {

class MeasuredDataset final : public WrappedDataset {
 public:
  MeasuredDataset(std::unique_ptr<Dataset> images, ClassList names, std::vector<float> values)
      : WrappedDataset(std::move(images)), values_(std::move(values)) {
    std::vector<Field> kept = fields();
    std::erase_if(kept, std::mem_fn(&Field::has_classes));
    kept.push_back(Field::targets(std::move(names)));
    set_fields(std::move(kept));
  }

  FieldValue read(int64_t index, const Field& field) const override {
    if (field.kind != Field::Kind::kNumbers) return inner().read(index, field);
    const auto first = values_.begin() + index * std::ssize(classes());
    return std::vector(first, first + std::ssize(classes()));
  }

  std::string fingerprint() const override {
    Hasher hasher;
    hasher.add(inner().fingerprint());
    hasher.add({reinterpret_cast<const char*>(values_.data()), values_.size() * sizeof(float)});
    return hasher.hex();
  }

 private:
  std::vector<float> values_;
};

}  // namespace

std::optional<float> parse_target(std::string_view text) {
  static const std::set<std::string> kMissing{"", "nan", "na", "n/a", "#n/a", "null", "none"};
  text = trimmed(text);
  if (kMissing.contains(lowercase(text))) return NAN;
  const std::optional<double> number = parse_real(text.substr(text.starts_with('+') ? 1 : 0));
  if (!number || std::abs(*number) > 1e30) return std::nullopt;
  return static_cast<float>(*number);
}

std::vector<float> parse_targets(const std::string& text, const std::string& place) {
  std::vector<std::string> words;
  if (const Json list = parse_json(text); list.is_array()) {
    for (const Json& entry : list) {
      words.push_back(entry.is_string() ? entry.get<std::string>() : entry.dump());
    }
  } else {
    std::istringstream stream(text);
    for (std::string word; stream >> word;) words.push_back(word);
  }
  std::vector<float> values;
  for (const std::string& word : words) {
    const std::optional<float> value = parse_target(word);
    if (!value) {
      refuse(place, ": the label ", in_quotes(text), " is not a number, or a list of numbers");
    }
    values.push_back(*value);
  }
  return values;
}

ClassList name_targets(const DatasetSource& source, size_t count, ClassList own) {
  if (!source.classes.empty()) {
    if (source.classes.size() == count || source.is_for_prediction) return source.classes;
    refuse(source.path, " has ", counted(static_cast<int64_t>(count), "target"),
           ", but the training data has ", source.classes.size());
  }
  if (own.size() == count) return own;
  own.clear();
  while (own.size() < count) own.push_back(count == 1 ? "target" : cat("target", own.size()));
  return own;
}

std::unique_ptr<Dataset> with_targets(std::unique_ptr<Dataset> images, ClassList names,
                                      std::vector<float> values) {
  return std::make_unique<MeasuredDataset>(std::move(images), std::move(names), std::move(values));
}

void refuse_without_targets(const DatasetSource& source) {
  source.config.refuse_key(
      source.key(), "is ", source.path,
      ", which has no numbers to learn; task: ", source.config.task,
      " reads a table of images and their targets, shards or a Python dataset");
}

}  // namespace cairn
