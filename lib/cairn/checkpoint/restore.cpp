#include "cairn/checkpoint/restore.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include "cairn/checkpoint/blocks.h"
#include "cairn/core/log.h"
#include "cairn/formats/safetensors.h"

namespace cairn {

namespace {

/// A checkpoint's file that all ranks read in step. Each byte comes from the rank whose share it
/// is.
class BroadcastFile final : public ReadableFile {
 public:
  BroadcastFile(FileSystem& files, ProcessGroup& group, const Checkpoint& checkpoint,
                const std::string& name)
      : group_(group), size_(checkpoint.manifest.files.at(name).bytes) {
    group.all_or_none([&] {
      for (size_t share = 0; const int rank : checkpoint.sharers) {
        const ByteRange range =
            part_in_share(checkpoint.manifest.files, name, share++, checkpoint.sharers.size());
        if (range.begin == range.end) continue;
        readers_[range.end] = rank;
        if (rank == group.rank()) own_ = files.open(checkpoint.share_of(name));
      }
    });
  }

  uint64_t size() const override { return size_; }

  void read(uint64_t offset, std::span<char> into) const override {
    while (!into.empty()) {
      const auto& [end, rank] = *readers_.upper_bound(offset);
      const std::span piece = into.first(std::min<size_t>(into.size(), end - offset));
      if (rank == group_.rank()) own_->read(offset, piece);
      group_.broadcast_async(at::from_blob(piece.data(), {std::ssize(piece)}, at::kByte), rank)();
      offset += piece.size();
      into = into.subspan(piece.size());
    }
  }

 private:
  ProcessGroup& group_;
  uint64_t size_;
  std::map<uint64_t, int> readers_;  ///< By the end of their share.
  std::unique_ptr<ReadableFile> own_;
};

/// On all ranks, `fill(host, chunk, first)` gives the values for the chunk at element `first`.
template <class Fill>
void fill_in_chunks(ProcessGroup& group, const NamedTensors& tensors, const Fill& fill) {
  at::Tensor buffer;
  group.all_or_none([&] { buffer = at::empty({largest_chunk_bytes(tensors)}, at::kByte); });
  for (const NamedTensor& named : tensors) {
    int64_t first = 0;
    for_each_chunk(named.tensor, [&](const at::Tensor& chunk) {
      const at::Tensor host =
          buffer.narrow(0, 0, total_bytes({chunk})).view(chunk.scalar_type()).view(chunk.sizes());
      fill(host, NamedTensor{.name = named.name, .tensor = chunk}, first);
      if (!chunk.is_meta()) copy_from_host(host, chunk);
      first += chunk.numel();
    });
  }
}

}  // namespace

void broadcast_tensors(ProcessGroup& group, const NamedTensors& tensors) {
  fill_in_chunks(group, tensors,
                 [&](const at::Tensor& host, const NamedTensor& chunk, int64_t /*first*/) {
                   if (group.is_leader()) host.copy_(chunk.tensor.cpu());
                   group.broadcast_tensor(host);
                 });
}

void require_fit(const TensorFile& file, const NamedTensors& needed, const NamedTensors& known) {
  const std::string others = join_some(file.names_other_than(known));
  if (const auto mismatches = file.mismatches(needed); !mismatches.empty()) {
    refuse(file.path(), " does not fit this model: ", join_some(mismatches),
           others.empty() ? "" : "; it also has ", others);
  }
  if (!others.empty()) {
    log::warn(file.path(), ": passing over tensors that this model lacks: ", others);
  }
}

void read_and_broadcast(ProcessGroup& group, const TensorFile* file, const NamedTensors& into) {
  fill_in_chunks(group, into, [&](const at::Tensor& host, const NamedTensor& chunk, int64_t first) {
    if (group.is_leader()) file->read_into(host, chunk.name, first);
    group.broadcast_tensor(host);
  });
}

bool restore_part(FileSystem& files, ProcessGroup& group, const Checkpoint& checkpoint,
                  const StatePart& part) {
  const bool has_tensors = checkpoint.has_file(part.file_name());
  const bool has_scalars = checkpoint.manifest.scalars.contains(part.name);
  if (has_tensors) {
    const NamedTensors into = part.state->tensors();
    const SafetensorsReader file(
        std::make_unique<BroadcastFile>(files, group, checkpoint, part.file_name()),
        checkpoint.folder / part.file_name());
    group.on_leader([&] { require_fit(file, into, part.state->for_file(into)); });
    fill_in_chunks(group, into,
                   [&](const at::Tensor& host, const NamedTensor& chunk, int64_t first) {
                     file.read_into(host, chunk.name, first);
                   });
  }
  if (has_scalars) part.state->restore_scalars(checkpoint.manifest.scalars.at(part.name));
  return has_tensors || has_scalars;
}

}  // namespace cairn
