#include "cairn/checkpoint/file_plan.h"

#include <ATen/ops/from_blob.h>

#include <algorithm>

#include "cairn/checkpoint/checkpoint.h"
#include "cairn/formats/safetensors.h"

namespace cairn {

FilePlan::FilePlan(const StatePart& part, const Savers& savers, int64_t step)
    : part_(part), step_(step) {
  const NamedTensors listed = part.state->tensors();
  // A tied tensor's other names go with its first.
  std::map<const c10::TensorImpl*, int> saver_of;
  for (const NamedTensor& named : listed) {
    saver_of[named.tensor.unsafeGetTensorImpl()] = savers.of(part, named.name);
  }
  SafetensorsLayout layout = lay_out_safetensors(part.state->for_file(listed));
  start_ = std::move(layout.start);
  bytes_ = start_.size();
  for (const NamedTensor& named : layout.tensors) {
    const auto saver = saver_of.find(named.tensor.unsafeGetTensorImpl());
    places_.push_back({.named = named,
                       .range = {.begin = bytes_, .end = bytes_ + named.tensor.nbytes()},
                       .saver = saver == saver_of.end() ? 0 : saver->second,
                       .is_state = saver != saver_of.end()});
    bytes_ = places_.back().range.end;
  }
}

std::vector<ByteRange> FilePlan::blocks_of(int rank) const {
  std::vector<ByteRange> runs;
  for (const Place& place : places_) {
    if (place.saver != rank) continue;
    if (runs.empty() || runs.back().end != place.range.begin) runs.push_back(place.range);
    runs.back().end = place.range.end;
  }
  for (ByteRange& run : runs) {
    run = {.begin = (run.begin + kHashBlockBytes - 1) / kHashBlockBytes * kHashBlockBytes,
           .end = run.end / kHashBlockBytes * kHashBlockBytes};
  }
  std::erase_if(runs, [](const ByteRange& run) { return run.begin >= run.end; });
  return runs;
}

void FilePlan::for_places(ByteRange range,
                          const std::function<void(const Place&, ByteRange)>& visit) const {
  auto place = std::ranges::upper_bound(places_, range.begin, {},
                                        [](const Place& one) { return one.range.end; });
  for (; place != places_.end() && place->range.begin < range.end; ++place) {
    visit(*place, {.begin = std::max(range.begin, place->range.begin),
                   .end = std::min(range.end, place->range.end)});
  }
}

void FilePlan::read_own(const Place& place, ByteRange range, const Use& use) {
  // A device then sends, or the host rearranges, little more than is wanted.
  const auto most = static_cast<int64_t>(
      std::clamp(range.end - range.begin, kHashBlockBytes, uint64_t{kChunkBytes}));
  uint64_t end = place.range.begin;
  const auto visit = [&](const at::Tensor& chunk) {
    const uint64_t begin = std::exchange(end, end + chunk.nbytes());
    if (end <= range.begin || begin >= range.end) return;
    const uint64_t first = std::max(begin, range.begin);
    for_each_host_chunk(chunk, [&](std::string_view bytes) {
      use(bytes.substr(first - begin, std::min(end, range.end) - first));
    });
  };
  for_each_chunk(place.named.tensor, visit, most);
}

void FilePlan::require_finite(const Place& place, std::string_view values) const {
  const at::Tensor& like = place.named.tensor;
  if (is_finite(at::from_blob(const_cast<char*>(values.data()),
                              {std::ssize(values) / like.element_size()}, like.scalar_type()))) {
    return;
  }
  throw UnsoundStateError(
      cat("step ", step_, " was not saved, because ", place.named.name, " in the ", part_.name,
          " is not finite; earlier checkpoints are intact, so resume with a lower optimizer.lr or "
          "with train.clip_grad"));
}

void FilePlan::read(ByteRange range, int rank, const Fetch& fetch, const Use& use) const {
  if (range.begin < start_.size()) {
    use(std::string_view(start_).substr(range.begin, range.end - range.begin));
  }
  for_places(range, [&](const Place& place, ByteRange within) {
    const Use use_if_finite = [&](std::string_view values) {
      if (place.is_state) require_finite(place, values);
      use(values);
    };
    if (place.saver == rank) {
      read_own(place, within, use_if_finite);
      return;
    }
    for (uint64_t begin = within.begin; begin < within.end; begin += kChunkBytes) {
      use_if_finite(
          fetch(place.saver, {.begin = begin, .end = std::min(begin + kChunkBytes, within.end)}));
    }
  });
}

std::string FilePlan::own_bytes(ByteRange range) const {
  std::string bytes;
  bytes.reserve(range.end - range.begin);
  for_places(range, [&bytes](const Place& place, ByteRange within) {
    read_own(place, within, [&bytes](std::string_view piece) { bytes += piece; });
  });
  return bytes;
}

std::vector<FilePlan> plan_files(const StateList& state, int64_t ranks, int64_t step) {
  const Savers savers(state, ranks);
  std::vector<FilePlan> plans;
  for (const StatePart& part : state) {
    if (!part.state->tensors().empty()) plans.emplace_back(part, savers, step);
  }
  return plans;
}

}  // namespace cairn
