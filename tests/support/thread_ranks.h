#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <map>
#include <mutex>
#include <vector>

#include "cairn/dist/process_group.h"

namespace cairn {

/// Ranks that are threads of this process. A rank whose work has ended is dead to the others.
class ThreadRanks {
 public:
  /// Runs `work` as each of that many ranks. Returns what each has thrown, or "" if nothing.
  static std::vector<std::string> run(int size, const std::function<void(ProcessGroup&)>& work) {
    ThreadRanks meeting(size);
    std::vector<std::future<std::string>> ranks(static_cast<size_t>(size));
    for (int rank = 0; auto& result : ranks) {
      result =
          std::async(std::launch::async, &ThreadRanks::be_rank, &meeting, rank++, std::cref(work));
    }
    std::vector<std::string> errors(ranks.size());
    std::ranges::transform(ranks, errors.begin(), &std::future<std::string>::get);
    return errors;
  }

 private:
  class Link final : public Transport {
   public:
    Link(ThreadRanks& meeting, int rank) : meeting_(meeting), rank_(rank) {}

    Completion all_reduce_async(const at::Tensor& tensor) override {
      const std::vector<at::Tensor> all = meeting_.exchange(rank_, tensor);
      tensor.zero_();
      for (const at::Tensor& share : all) tensor.add_(share);
      return [] {};
    }
    Completion broadcast_async(const at::Tensor& tensor, int root) override {
      tensor.copy_(meeting_.exchange(rank_, tensor).at(static_cast<size_t>(root)));
      return [] {};
    }
    void send(const Channel& to, const at::Tensor& bytes) override {
      const std::scoped_lock lock(meeting_.mutex_);
      meeting_.mail_[{rank_, to.rank, to.tag}].push_back(bytes.clone());
      meeting_.changed_.notify_all();
    }
    void receive(const Channel& from, const at::Tensor& bytes) override {
      std::unique_lock lock(meeting_.mutex_);
      std::deque<at::Tensor>& box = meeting_.mail_[{from.rank, rank_, from.tag}];
      meeting_.changed_.wait(lock, [&] { return !box.empty() || meeting_.has_lost_one_; });
      if (box.empty()) throw LostContact(ExitCode::kFailed, "lost contact");
      bytes.copy_(box.front());
      box.pop_front();
    }
    Completion all_to_all_async(const at::Tensor& from, const at::Tensor& into) override {
      const std::vector<at::Tensor> all = meeting_.exchange(rank_, from);
      const int64_t size = std::ssize(all);
      for (int64_t rank = 0; const at::Tensor& sent : all) {
        into.view({size, -1})[rank++].copy_(sent.view({size, -1})[rank_]);
      }
      return [] {};
    }
    Completion all_gather_async(const at::Tensor& tensor) override {
      const std::vector<at::Tensor> all = meeting_.exchange(rank_, tensor);
      const int64_t size = std::ssize(all);
      for (int64_t rank = 0; rank < size; ++rank) {
        tensor.view({size, -1})[rank].copy_(all[static_cast<size_t>(rank)].view({size, -1})[rank]);
      }
      return [] {};
    }

   private:
    ThreadRanks& meeting_;
    int rank_;
  };

  explicit ThreadRanks(int size) : brought_(static_cast<size_t>(size)) {}

  std::string be_rank(int rank, const std::function<void(ProcessGroup&)>& work) {
    DistEnv env;
    env.rank = env.local_rank = rank;
    env.world_size = env.local_world_size = static_cast<int>(brought_.size());
    ProcessGroup group(env, std::make_unique<Link>(*this, rank));
    std::string error;
    try {
      work(group);
    } catch (const std::exception& thrown) {
      error = thrown.what();
    }
    const std::scoped_lock lock(mutex_);
    has_lost_one_ = true;
    changed_.notify_all();
    return error;
  }

  /// Returns a copy of each rank's tensor, once all have brought theirs.
  std::vector<at::Tensor> exchange(int rank, const at::Tensor& tensor) {
    std::unique_lock lock(mutex_);
    brought_.at(static_cast<size_t>(rank)) = tensor.clone();
    const int64_t round = round_;
    if (++arrived_ == brought_.size()) {
      arrived_ = 0;
      result_ = brought_;
      ++round_;
      changed_.notify_all();
    }
    changed_.wait(lock, [&] { return round_ != round || has_lost_one_; });
    if (round_ == round) throw LostContact(ExitCode::kFailed, "lost contact");
    return result_;
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<at::Tensor> brought_;
  std::vector<at::Tensor> result_;
  std::map<std::array<int, 3>, std::deque<at::Tensor>> mail_;  ///< By sender, receiver and tag.
  size_t arrived_ = 0;
  int64_t round_ = 0;
  bool has_lost_one_ = false;
};

}  // namespace cairn
