#include "cairn/checkpoint/shares.h"

#include <bit>
#include <map>

#include "cairn/core/hash.h"

namespace cairn {
namespace {

/// A number as it travels. A request is a tensor's key, or this for the end.
using Word = std::array<char, sizeof(uint64_t)>;
constexpr Word kDismissal{};

Word key_of(const StatePart& part, const NamedTensor& named) {
  return std::bit_cast<Word>(hash_number(cat(part.name, "/", named.name)));
}

void fetch_tensor(ProcessGroup& group, const Channel& owner, const Word& key,
                  const NamedTensor& named, const std::function<void(std::string_view)>& use) {
  group.send(owner, key);
  std::string piece;
  std::exception_ptr failure;
  for_each_chunk(named.tensor, [&](const at::Tensor& chunk) {
    piece.resize(static_cast<size_t>(total_bytes({chunk})));
    group.receive(owner, piece);
    // The owner hears no other request until all of its pieces have been taken.
    try {
      if (!failure) use(piece);
    } catch (...) {
      failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace

StateList fetching_shares(ProcessGroup& group, int tag, StateList state) {
  for (StatePart& part : state) {
    part.fetch = [&group, tag, part, owners = part.state->owners()](const NamedTensor& named,
                                                                    const auto& use) {
      fetch_tensor(group, {.rank = owners.at(named.name).rank, .tag = tag}, key_of(part, named),
                   named, use);
    };
  }
  return state;
}

void dismiss_owners(ProcessGroup& group, int tag) {
  for (int rank = 1; rank < group.size(); ++rank) {
    try {
      group.send({.rank = rank, .tag = tag}, kDismissal);
    } catch (const LostContact&) {
      continue;  // The next collective reports it.
    }
  }
}

void serve_share(ProcessGroup& group, int tag, const StateList& state) {
  std::map<Word, at::Tensor> tensors;
  for (const StatePart& part : state) {
    for (const NamedTensor& named : part.state->for_file(part.state->tensors())) {
      tensors[key_of(part, named)] = named.tensor;
    }
  }
  const Channel leader{.rank = 0, .tag = tag};
  while (true) {
    Word request{};
    group.receive(leader, request);
    if (request == kDismissal) return;
    for_each_host_chunk(tensors.at(request),
                        [&](std::string_view piece) { group.send(leader, piece); });
  }
}

void meet_owners(ProcessGroup& group, int tag, int64_t step) {
  constexpr double kPatienceSeconds = 5;
  const auto own = std::bit_cast<Word>(step);
  if (!group.is_leader()) group.send({.rank = 0, .tag = tag, .timeout_s = kPatienceSeconds}, own);
  for (int rank = 1; group.is_leader() && rank < group.size(); ++rank) {
    Word theirs{};
    group.receive({.rank = rank, .tag = tag, .timeout_s = kPatienceSeconds}, theirs);
    if (theirs != own) {
      throw LostContact(ExitCode::kFailed, cat("rank ", rank, " is at another step"));
    }
  }
}

}  // namespace cairn
