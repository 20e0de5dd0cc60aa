#pragma once

#include "cairn/data/dataset.h"

namespace cairn {

/// A sample of some dataset.
struct SamplePlace {
  const Dataset* data = nullptr;
  int64_t index = 0;
};

/// A dataset each of whose samples is one of another dataset's.
class MappedDataset : public Dataset {
 public:
  using Dataset::Dataset;

  FieldValue read(int64_t index, const Field& field) const override {
    const SamplePlace place = locate(index);
    return place.data->read(place.index, field);
  }
  Excerpt excerpt(int64_t index, const CropRequest& request) const override {
    const SamplePlace place = locate(index);
    return place.data->excerpt(place.index, request);
  }
  std::string sample_name(int64_t index) const override {
    return ask(&Dataset::sample_name, index);
  }
  std::string sample_origin(int64_t index) const override {
    return ask(&Dataset::sample_origin, index);
  }
  uint32_t split_key(int64_t index) const override { return ask(&Dataset::split_key, index); }
  std::string image_file(int64_t index) const override { return ask(&Dataset::image_file, index); }
  uint32_t stored_bytes(int64_t index) const override { return ask(&Dataset::stored_bytes, index); }
  uint64_t content_hash(int64_t index) const override { return ask(&Dataset::content_hash, index); }
  uint64_t stored_stamp(int64_t index) const override { return ask(&Dataset::stored_stamp, index); }
  std::string image_stamp(int64_t index) const override {
    return ask(&Dataset::image_stamp, index);
  }

 protected:
  virtual SamplePlace locate(int64_t index) const = 0;

 private:
  template <class Answer>
  Answer ask(Answer (Dataset::*question)(int64_t) const, int64_t index) const {
    const SamplePlace place = locate(index);
    return (place.data->*question)(place.index);
  }
};

/// A dataset that is another in all that its class does not override.
class WrappedDataset : public MappedDataset {
 public:
  explicit WrappedDataset(std::shared_ptr<const Dataset> inner)
      : MappedDataset(inner->fields()), inner_(std::move(inner)) {}

  int64_t size() const override { return inner_->size(); }
  std::string fingerprint() const override { return inner_->fingerprint(); }
  bool has_image_stamps() const override { return inner_->has_image_stamps(); }
  std::vector<SampleBlock> blocks() const override { return inner_->blocks(); }
  void keep_blocks(const std::vector<WantedBlock>& wanted) const override {
    std::vector<WantedBlock> mapped = wanted;
    for (WantedBlock& block : mapped) block.sample = locate(block.sample).index;
    inner_->keep_blocks(mapped);
  }
  int64_t buffer_bytes() const override { return inner_->buffer_bytes(); }

 protected:
  SamplePlace locate(int64_t index) const override {
    return {.data = inner_.get(), .index = index};
  }
  const Dataset& inner() const { return *inner_; }

 private:
  std::shared_ptr<const Dataset> inner_;
};

}  // namespace cairn
