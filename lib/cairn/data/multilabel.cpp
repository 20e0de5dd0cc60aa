#include "cairn/data/multilabel.h"

#include <map>

#include "cairn/data/mapped_dataset.h"

namespace cairn {
namespace {

class MultiLabelDataset final : public WrappedDataset {
 public:
  MultiLabelDataset(std::unique_ptr<Dataset> combined, const ClassList& classes, const Path& source)
      : WrappedDataset(std::move(combined)) {
    ClassList found;
    std::map<std::string, int64_t> numbers;
    for (const std::string& names : inner().classes()) {
      std::vector<int64_t>& labels = combinations_.emplace_back();
      std::istringstream parts(names);
      for (std::string name; std::getline(parts, name, kLabelEnd);) {
        if (name.empty()) continue;
        const auto [entry, is_new] = numbers.emplace(name, std::ssize(found));
        if (is_new) found.push_back(name);
        labels.push_back(entry->second);
      }
    }
    if (found.empty() && classes.empty()) refuse(source, " has no labels");
    classes_ = classes.empty() ? found : classes;
    const std::vector<int64_t> places = map_classes(found, classes_, source);
    for (std::vector<int64_t>& labels : combinations_) {
      for (int64_t& label : labels) label = places[static_cast<size_t>(label)];
    }
  }

  const ClassList& classes() const override { return classes_; }
  int64_t label(int64_t /*index*/) const override { return 0; }

  std::vector<float> targets(int64_t index) const override {
    std::vector<float> marks(classes_.size());
    for (const int64_t label : combinations_.at(static_cast<size_t>(inner().label(index)))) {
      marks[static_cast<size_t>(label)] = 1;
    }
    return marks;
  }

 private:
  ClassList classes_;
  std::vector<std::vector<int64_t>> combinations_;
};

}  // namespace

std::unique_ptr<Dataset> split_label_lists(std::unique_ptr<Dataset> combined,
                                           const ClassList& classes, const Path& source) {
  return std::make_unique<MultiLabelDataset>(std::move(combined), classes, source);
}

}  // namespace cairn
