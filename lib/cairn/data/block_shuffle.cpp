#include "cairn/data/block_shuffle.h"

#include <algorithm>
#include <deque>
#include <map>
#include <utility>

#include "cairn/core/random.h"
#include "cairn/data/permutation.h"

namespace cairn {
namespace {

class BlockShuffle final : public Sampler {
 public:
  BlockShuffle(const Config& config, const Dataset& data)
      : config_(config), data_(data), blocks_(data.blocks()), shape_(config, data) {}

  bool is_permutation() const override { return true; }

  int64_t index(int64_t epoch, int64_t position) const override {
    if (shape_.is_whole) return Permutation(config_.seed, epoch, data_.size()).at(position);
    const int64_t batch = config_.train.global_batch;
    const int64_t column = position % batch;
    const int64_t lane = ((column + 1) * shape_.lanes - 1) / batch;
    const int64_t offset = position / batch * (first_column(lane + 1) - first_column(lane)) +
                           column - first_column(lane);
    const std::vector<Window>& windows = windows_of(epoch, lane);
    const auto window = std::prev(std::ranges::upper_bound(windows, offset, {}, &Window::start));
    const WindowId id{.epoch = epoch, .lane = lane, .number = window - windows.begin()};
    note_use(id);

    const uint64_t key =
        random_key(config_.seed, Purpose::kOrder, epoch, 1 + id.number * batch + lane);
    const int64_t drawn =
        Permutation(static_cast<int64_t>(key), 0, window->count).at(offset - window->start);
    const Piece& piece =
        *std::prev(std::ranges::upper_bound(window->pieces, drawn, {}, &Piece::start));
    return piece.first + drawn - piece.start;
  }

  void end_micro_batch() override {
    for (auto& [lane, uses] : in_use_) {
      while (uses.size() > 1 && uses.front().micro_batch < micro_batch_ - config_.data.prefetch) {
        uses.pop_front();
        has_changed_ = true;
      }
    }
    ++micro_batch_;
    if (std::exchange(has_changed_, false)) data_.keep_blocks(wanted_blocks());
  }

 private:
  /// Samples of one block, which `start` samples of their window come before.
  struct Piece {
    int64_t start = 0;
    int64_t first = 0;
    int64_t count = 0;
    int64_t bytes = 0;
  };
  struct Window {
    int64_t start = 0;  ///< Within its lane.
    int64_t count = 0;
    std::vector<Piece> pieces;
  };
  struct WindowId {
    int64_t epoch = 0;
    int64_t lane = 0;
    int64_t number = 0;
    bool operator==(const WindowId&) const = default;
  };
  struct Use {
    WindowId window;
    int64_t micro_batch = 0;  ///< The last that has a sample of it.
  };

  int64_t first_column(int64_t lane) const {
    return lane * config_.train.global_batch / shape_.lanes;
  }

  /// Returns the number of an epoch's positions that belong to the lanes before this one.
  int64_t lane_start(int64_t lane) const {
    const int64_t batch = config_.train.global_batch;
    return data_.size() / batch * first_column(lane) +
           std::min(data_.size() % batch, first_column(lane));
  }

  /// The windows are of nearly equal size, since a short last one would have few classes.
  std::vector<Window> cut_into_windows(const std::vector<Piece>& pieces) const {
    int64_t total = 0;
    for (const Piece& piece : pieces) total += piece.bytes;
    const int64_t each = total / (total / shape_.lane_window_bytes + 1) + 1;
    std::vector<Window> windows;
    int64_t bytes = 0;
    int64_t samples = 0;
    for (int64_t number = -1; Piece piece : pieces) {
      if (std::exchange(number, bytes / each) != bytes / each) {
        windows.emplace_back().start = samples;
      }
      piece.start = windows.back().count;
      windows.back().pieces.push_back(piece);
      windows.back().count += piece.count;
      samples += piece.count;
      bytes += piece.bytes;
    }
    return windows;
  }

  std::vector<std::vector<Window>> lay_out(int64_t epoch) const {
    std::vector<std::vector<Piece>> lanes(static_cast<size_t>(shape_.lanes));
    const Permutation order(config_.seed, epoch, std::ssize(blocks_));
    int64_t lane = 0;
    int64_t dealt = 0;
    for (int64_t i = 0; i < std::ssize(blocks_); ++i) {
      const auto block = blocks_.begin() + order.at(i);
      const int64_t end = block + 1 == blocks_.end() ? data_.size() : block[1].first;
      for (int64_t first = block->first; first < end;) {
        while (dealt == lane_start(lane + 1)) ++lane;
        const int64_t count = std::min(end - first, lane_start(lane + 1) - dealt);
        lanes[static_cast<size_t>(lane)].push_back(
            {.first = first, .count = count, .bytes = block->bytes});
        first += count;
        dealt += count;
      }
    }
    std::vector<std::vector<Window>> windows;
    windows.reserve(lanes.size());
    for (const std::vector<Piece>& pieces : lanes) windows.push_back(cut_into_windows(pieces));
    return windows;
  }

  /// The result is valid until the next call.
  const std::vector<Window>& windows_of(int64_t epoch, int64_t lane) const {
    if (!epochs_.contains(epoch)) {
      std::erase_if(epochs_,
                    [epoch](const auto& kept) { return std::abs(kept.first - epoch) > 1; });
      epochs_.emplace(epoch, lay_out(epoch));
    }
    return epochs_.at(epoch).at(static_cast<size_t>(lane));
  }

  void note_use(const WindowId& window) const {
    std::deque<Use>& uses = in_use_[window.lane];
    if (uses.empty() || uses.back().window != window) {
      uses.push_back({.window = window});
      has_changed_ = true;
    }
    uses.back().micro_batch = micro_batch_;
  }

  std::vector<WantedBlock> wanted_blocks() const {
    std::vector<WantedBlock> wanted;
    if (shape_.is_whole) {
      for (const SampleBlock& block : blocks_) wanted.push_back({.sample = block.first});
    }
    const auto add = [&](const WindowId& id) {
      for (const Piece& piece :
           windows_of(id.epoch, id.lane).at(static_cast<size_t>(id.number)).pieces) {
        wanted.push_back({.sample = piece.first});
      }
    };
    for (const auto& [lane, uses] : in_use_) {
      for (const Use& use : uses) add(use.window);
    }
    // A lane's next window takes the room of the one before, once that has been loaded.
    for (const auto& [lane, uses] : in_use_) {
      WindowId next = uses.back().window;
      if (++next.number == std::ssize(windows_of(next.epoch, lane))) {
        next = {.epoch = next.epoch + 1, .lane = lane};
      }
      if (uses.size() == 1 && next.epoch < config_.total_epochs()) add(next);
    }
    return wanted;
  }

  const Config& config_;
  const Dataset& data_;
  std::vector<SampleBlock> blocks_;
  ShuffleShape shape_;
  mutable std::map<int64_t, std::vector<std::vector<Window>>> epochs_;
  mutable std::map<int64_t, std::deque<Use>> in_use_;  ///< By lane, with the oldest first.
  mutable bool has_changed_ = true;
  int64_t micro_batch_ = 0;
};

}  // namespace

ShuffleShape::ShuffleShape(const Config& config, const Dataset& data) {
  constexpr int64_t kUsualBlocks = 256;
  constexpr int64_t kMaxUsualBytes = int64_t{1} << 30;
  const std::vector<SampleBlock> blocks = data.blocks();
  int64_t total = 0;
  int64_t largest = 0;
  for (const SampleBlock& block : blocks) {
    total += block.bytes;
    largest = std::max(largest, block.bytes);
  }
  const int64_t mean = total / std::ssize(blocks) + 1;
  const int64_t window =
      config.data.shuffle_window.value_or(std::min(kUsualBlocks * mean, kMaxUsualBytes));
  const int64_t batch = config.train.global_batch;
  is_whole = total / 2 <= window || blocks.size() == 1;
  mixed_blocks = window / mean;
  lanes = is_whole ? 1 : std::clamp<int64_t>(mixed_blocks / kBlocksInLane, 1, batch);
  lane_window_bytes = window / lanes;
  const int64_t planned = (config.data.prefetch + 1) * config.train.micro_batch.value_or(batch);
  kept_bytes = is_whole
                   ? total
                   : std::min(total, 2 * (window + lanes * largest) +
                                         std::min(planned, data.size()) * (total / data.size()));
}

std::unique_ptr<Sampler> make_block_shuffle(const Config& config, const Dataset& data) {
  return std::make_unique<BlockShuffle>(config, data);
}

}  // namespace cairn
