#include "cairn/checkpoint/shares.h"

#include <random>

#include "cairn/checkpoint/file_plan.h"
#include "cairn/core/file_names.h"

namespace cairn {
namespace {

/// For each of the plans.
using FileHashes = std::vector<BlockHashes>;
using SharedFiles = std::vector<std::unique_ptr<SharedFile>>;

/// A folder of the same name may be another machine's own, or another save's. So for a while the
/// folder has this file, with a text that rank 0 also sends.
Path token_in(const Path& folder) {
  return folder / cat(kPartialPrefix, "token");
}

std::string write_range(WritableFile& file, const FilePlan& plan, ByteRange range, int rank,
                        const FilePlan::Fetch& fetch) {
  BlockHasher hasher(kHashBlockBytes);
  plan.read(range, rank, fetch, [&](std::string_view piece) {
    hasher.add(piece);
    file.append(piece);
    kick_watchdog();
  });
  return hasher.finish();
}

SharedFiles open_shared(FileSystem& files, const Path& folder, const std::vector<FilePlan>& plans) {
  SharedFiles opened;
  for (const FilePlan& plan : plans) opened.push_back(files.share(folder / plan.name()));
  return opened;
}

FileHashes write_own_blocks(const SharedFiles& opened, const std::vector<FilePlan>& plans,
                            int rank) {
  FileHashes hashes(plans.size());
  for (size_t i = 0; i < plans.size(); ++i) {
    for (const ByteRange& range : plans[i].blocks_of(rank)) {
      opened[i]->seek(range.begin);
      hashes[i][range.begin] = write_range(*opened[i], plans[i], range, rank, nullptr);
    }
    opened[i]->sync();
  }
  return hashes;
}

/// Returns nothing if this rank cannot write them. Rank 0 then does, and meets any lasting error.
FileHashes try_own_blocks(FileSystem& files, const Path& folder, const std::string& token,
                          const std::vector<FilePlan>& plans, int rank) {
  try {
    // They are opened first, so a rank that pauses here cannot write into a later save.
    const SharedFiles opened = open_shared(files, folder, plans);
    if (read_file(files, token_in(folder), token.size()) != token) return {};
    return write_own_blocks(opened, plans, rank);
  } catch (const Error&) {
    return {};
  }
}

/// Rank 0's part of a save.
class SaveLeader {
 public:
  SaveLeader(FileSystem& files, Path folder, std::vector<FilePlan> plans, const SavingRanks& ranks)
      : files_(files),
        folder_(std::move(folder)),
        plans_(std::move(plans)),
        ranks_(ranks),
        hashes_(plans_.size()) {}

  WrittenFiles write() {
    ranks_.count > 1 && ranks_.all_write&& leave_token() ? write_together() : write_alone();
    for (size_t i = 0; const FilePlan& plan : plans_) {
      written_.records[plan.name()] = {
          .bytes = plan.bytes(),
          .xxh3 = checksum_of(hashes_[i++]),
          .block_bytes = plan.bytes() > kHashBlockBytes ? kHashBlockBytes : 0};
    }
    return written_;
  }

 private:
  /// Returns false, and leaves none, if the storage takes no shared files.
  bool leave_token() {
    std::random_device random;
    token_ = cat(random(), "-", random());
    files_.write(token_in(folder_), 0)->append(token_);
    try {
      files_.share(token_in(folder_));
      return true;
    } catch (const UnsupportedError&) {
      files_.remove(token_in(folder_));
      return false;
    }
  }

  void write_alone() {
    for (size_t i = 0; i < plans_.size(); ++i) {
      const auto file = files_.write(folder_ / plans_[i].name(), 0);
      write_fetching(*file, i, {.begin = 0, .end = plans_[i].bytes()});
      file->sync();
    }
  }

  void write_together() {
    for (const FilePlan& plan : plans_) files_.write(folder_ / plan.name(), 0);
    const SharedFiles opened = open_shared(files_, folder_, plans_);
    std::vector<int> asked;
    for (int rank = 1; rank < ranks_.count; ++rank) {
      put_off_errors_of([&] {
        ranks_.line_to(rank).send(json_text({{"token", token_}}));
        ranks_.line_to(rank).send(folder_.native());
        asked.push_back(rank);
      });
    }
    // The others hear nothing more until they have reported, whatever has failed meanwhile.
    put_off_errors_of([&] { hashes_ = write_own_blocks(opened, plans_, 0); });
    for (const int rank : asked) put_off_errors_of([&] { take_report(rank); });
    if (failure_) std::rethrow_exception(failure_);
    files_.remove(token_in(folder_));
    for (size_t i = 0; i < plans_.size(); ++i) {
      for (const ByteRange& range : unhashed_ranges(hashes_[i], plans_[i].bytes())) {
        opened[i]->seek(range.begin);
        write_fetching(*opened[i], i, range);
      }
      opened[i]->sync();
    }
  }

  void put_off_errors_of(const std::function<void()>& work) {
    try {
      work();
    } catch (...) {
      if (!failure_) failure_ = std::current_exception();
    }
  }

  void take_report(int rank) {
    auto theirs = Json::parse(ranks_.line_to(rank).receive()).get<FileHashes>();
    if (!theirs.empty()) written_.writers.push_back(rank);
    for (size_t i = 0; i < theirs.size(); ++i) hashes_[i].merge(theirs[i]);
  }

  void write_fetching(WritableFile& file, size_t index, ByteRange range) {
    const auto fetch = [&](int rank, ByteRange wanted) {
      const Line line = ranks_.line_to(rank);
      line.send(json_text({{"file", index}, {"begin", wanted.begin}, {"end", wanted.end}}));
      return line.receive();
    };
    hashes_[index][range.begin] = write_range(file, plans_[index], range, 0, fetch);
  }

  FileSystem& files_;
  Path folder_;
  std::vector<FilePlan> plans_;
  SavingRanks ranks_;
  std::string token_;
  FileHashes hashes_;
  WrittenFiles written_;
  std::exception_ptr failure_;
};

}  // namespace

WrittenFiles write_tensor_files(FileSystem& files, const Path& folder, int64_t step,
                                const StateList& state, const SavingRanks& ranks) {
  const int64_t size = ranks.group == nullptr ? 1 : ranks.group->size();
  return SaveLeader(files, folder, plan_files(state, size, step), ranks).write();
}

void dismiss_savers(const SavingRanks& ranks) {
  for (int rank = 1; rank < ranks.count; ++rank) {
    try {
      ranks.line_to(rank).send("");
    } catch (const LostContact&) {
      continue;  // The next collective reports it.
    }
  }
}

void serve_share(FileSystem& files, const StateList& state, const SavingRanks& ranks) {
  const std::vector<FilePlan> plans = plan_files(state, ranks.group->size(), /*step=*/0);
  const Line leader = ranks.line_to(0);
  for (std::string text = leader.receive(); !text.empty(); text = leader.receive()) {
    const Json order = Json::parse(text);
    if (order.contains("token")) {
      const Path folder = leader.receive();
      leader.send(
          json_text(try_own_blocks(files, folder, order.at("token"), plans, ranks.group->rank())));
    } else {
      leader.send(plans.at(order.at("file").get<size_t>())
                      .own_bytes({.begin = order.at("begin"), .end = order.at("end")}));
    }
  }
}

void meet_savers(const SavingRanks& ranks, int64_t step) {
  constexpr double kPatienceSeconds = 5;
  const auto line_to = [&ranks](int rank) {
    return ranks.group->line({.rank = rank, .tag = ranks.tag, .timeout_s = kPatienceSeconds});
  };
  if (!ranks.group->is_leader()) line_to(0).send(cat(step));
  for (int rank = 1; ranks.group->is_leader() && rank < ranks.count; ++rank) {
    if (line_to(rank).receive() != cat(step)) {
      throw LostContact(ExitCode::kFailed, cat("rank ", rank, " is at another step"));
    }
  }
}

}  // namespace cairn
