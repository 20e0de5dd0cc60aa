#pragma once

#include "cairn/checkpoint/blocks.h"
#include "cairn/checkpoint/savers.h"

namespace cairn {

/// One tensor file of a checkpoint that is to be written: what each byte is, and which rank has it.
class FilePlan {
 public:
  using Use = std::function<void(std::string_view)>;
  /// Returns bytes of the file that another rank has. They are at most `kChunkBytes`.
  using Fetch = std::function<std::string(int rank, ByteRange range)>;

  /// The part's state must outlive it.
  FilePlan(const StatePart& part, const Savers& savers, int64_t step);

  std::string name() const { return part_.file_name(); }
  uint64_t bytes() const { return bytes_; }

  /// Returns the runs of blocks whose bytes are all that rank's.
  std::vector<ByteRange> blocks_of(int rank) const;

  /// Passes on the bytes of a range in bounded pieces, as `rank` has them or else fetches them. It
  /// throws `UnsoundStateError` for values that are not finite.
  void read(ByteRange range, int rank, const Fetch& fetch, const Use& use) const;
  /// Returns bytes that this rank has, whatever their values.
  std::string own_bytes(ByteRange range) const;

 private:
  struct Place {
    NamedTensor named;
    ByteRange range;
    int saver = 0;
    /// Whether training changes it. A constant, such as a mask, may be infinite.
    bool is_state = true;
  };

  /// Calls `visit` for each tensor that overlaps the range, with the overlap.
  void for_places(ByteRange range, const std::function<void(const Place&, ByteRange)>& visit) const;
  static void read_own(const Place& place, ByteRange range, const Use& use);
  void require_finite(const Place& place, std::string_view values) const;

  StatePart part_;
  int64_t step_;
  std::string start_;
  std::vector<Place> places_;
  uint64_t bytes_ = 0;
};

/// Returns a plan for each part that has tensors, for a save by up to that many ranks.
std::vector<FilePlan> plan_files(const StateList& state, int64_t ranks, int64_t step);

}  // namespace cairn
