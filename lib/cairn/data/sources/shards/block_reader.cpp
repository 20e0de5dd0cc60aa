#include "cairn/data/sources/shards/block_reader.h"

#include <algorithm>
#include <utility>

namespace cairn {

BlockReader::BlockReader(std::function<LoadedBlock(int64_t)> load, const Options& options)
    : load_(std::move(load)), options_(options) {
  for (int64_t i = 0; i < options.threads; ++i) {
    threads_.emplace_back([this](const std::stop_token& stop) { read_ahead(stop); });
  }
}

BlockReader::~BlockReader() {
  for (std::jthread& thread : threads_) thread.request_stop();
}

bool BlockReader::is_wanted(int64_t block) const {
  return kept_.contains(block) || std::ranges::find(others_, block) != others_.end();
}

BlockReader::Shared BlockReader::get(int64_t block) {
  std::unique_lock lock(mutex_);
  if (!kept_.contains(block) && std::exchange(last_other_, block) != block) {
    const bool follows = std::ranges::find(others_, block - 1) != others_.end();
    const int64_t last =
        std::min(block + (follows ? (options_.others_kept + 1) / 4 : 0), options_.blocks - 1);
    for (int64_t next = last; next > block; --next) {
      keep_for_a_while(next);
      if (!held_.contains(next)) queue_.push_front(next);
    }
    keep_for_a_while(block);
    if (!queue_.empty()) has_work_.notify_all();
  }
  const std::shared_future<Shared> loaded = load_unless_held(block, lock);
  lock.unlock();
  return loaded.get();
}

void BlockReader::keep_for_a_while(int64_t block) {
  std::erase(others_, block);
  others_.push_back(block);
  if (std::ssize(others_) <= options_.others_kept) return;
  if (!kept_.contains(others_.front())) held_.erase(others_.front());
  others_.pop_front();
}

void BlockReader::keep(std::set<int64_t> blocks, const std::vector<int64_t>& urgent) {
  const std::scoped_lock lock(mutex_);
  kept_ = std::move(blocks);
  last_other_ = -1;
  std::erase_if(held_, [this](const auto& entry) { return !is_wanted(entry.first); });
  queue_.assign(urgent.begin(), urgent.end());
  has_work_.notify_all();
}

std::shared_future<BlockReader::Shared> BlockReader::load_unless_held(
    int64_t block, std::unique_lock<std::mutex>& lock) {
  if (const auto found = held_.find(block); found != held_.end()) return found->second;
  std::promise<Shared> promise;
  std::shared_future<Shared> loaded = promise.get_future();
  held_.emplace(block, loaded);
  lock.unlock();
  try {
    promise.set_value(std::make_shared<const LoadedBlock>(load_(block)));
    lock.lock();
  } catch (...) {
    lock.lock();
    held_.erase(block);
    promise.set_exception(std::current_exception());
  }
  return loaded;
}

void BlockReader::read_ahead(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (has_work_.wait(lock, stop, [this] { return !queue_.empty(); }) && !stop.stop_requested()) {
    const int64_t block = queue_.front();
    queue_.pop_front();
    if (is_wanted(block)) load_unless_held(block, lock);
  }
}

}  // namespace cairn
