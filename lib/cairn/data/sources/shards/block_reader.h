#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <map>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

namespace cairn {

/// The samples of a block of a shard.
struct LoadedBlock {
  std::string_view name(size_t sample) const { return part(3 * sample); }
  std::string_view image(size_t sample) const { return part(3 * sample + 1); }
  std::string_view mask(size_t sample) const { return part(3 * sample + 2); }
  std::string_view part(size_t number) const {
    return std::string_view(bytes).substr(ends.at(number), ends.at(number + 1) - ends.at(number));
  }

  std::string bytes;  ///< Each sample's name, its image and its mask.
  std::vector<size_t> ends{0};
};

/// Keeps blocks in memory, and reads them ahead on threads of its own. Any thread may call it.
///
/// It holds the blocks that `keep` has named, and the last few others that were asked for. Where
/// those follow each other, as in validation, it reads on. What it holds never changes an answer.
class BlockReader {
 public:
  using Shared = std::shared_ptr<const LoadedBlock>;

  struct Options {
    int64_t blocks = 0;
    int64_t threads = 1;
    int64_t others_kept = 3;
  };

  BlockReader(std::function<LoadedBlock(int64_t block)> load, const Options& options);
  BlockReader(const BlockReader&) = delete;
  BlockReader& operator=(const BlockReader&) = delete;
  ~BlockReader();

  /// Throws what `load` has thrown. A later call tries again.
  Shared get(int64_t block);

  /// Drops the blocks that an earlier call named and this one does not. It reads `urgent` in order.
  void keep(std::set<int64_t> blocks, const std::vector<int64_t>& urgent);

 private:
  void keep_for_a_while(int64_t block);
  std::shared_future<Shared> load_unless_held(int64_t block, std::unique_lock<std::mutex>& lock);
  void read_ahead(const std::stop_token& stop);
  bool is_wanted(int64_t block) const;

  std::function<LoadedBlock(int64_t)> load_;
  Options options_;
  std::mutex mutex_;
  std::condition_variable_any has_work_;
  std::map<int64_t, std::shared_future<Shared>> held_;
  std::set<int64_t> kept_;
  std::deque<int64_t> others_;  ///< The one that was last asked for is last.
  int64_t last_other_ = -1;
  std::deque<int64_t> queue_;
  std::vector<std::jthread> threads_;
};

}  // namespace cairn
