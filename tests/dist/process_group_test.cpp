#include "cairn/dist/process_group.h"

#include "support/testing.h"
#include "support/thread_ranks.h"

namespace cairn {

TEST_CASE("typed collectives give every rank the same answer") {
  std::vector<Json> answers(3);
  const auto errors = ThreadRanks::run(3, [&](ProcessGroup& group) {
    const int rank = group.rank();
    const std::string bytes(static_cast<size_t>(2 - rank), '\xff');
    answers.at(static_cast<size_t>(rank)) = {group.any(rank == 2),
                                             group.any(false),
                                             group.min(7 - 5 * rank),
                                             group.broadcast(std::vector{rank, 4}),
                                             group.gather(rank * 0.5),
                                             group.broadcast(bytes) == "\xff\xff",
                                             group.gather(bytes).at(1) == "\xff"};
  });
  REQUIRE(join(errors, "").empty());
  for (const Json& answer : answers) {
    REQUIRE(answer.dump() == "[true,false,-3,[0,4],[0.0,0.5,1.0],true,true]");
  }
}

TEST_CASE("one rank's error is thrown on all, and comes before a lack of memory") {
  const auto errors = ThreadRanks::run(3, [](ProcessGroup& group) {
    group.all_or_none([&] {
      TORCH_CHECK_WITH(OutOfMemoryError, group.rank() != 0, "no room");
      if (group.rank() == 1) refuse("bad data");
    });
  });
  REQUIRE(join(errors, "|") == "rank 1: bad data|bad data|rank 1: bad data");
}

}  // namespace cairn
