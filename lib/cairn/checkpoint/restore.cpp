#include "cairn/checkpoint/restore.h"

#include <ATen/ops/empty.h>

#include "cairn/core/log.h"
#include "cairn/formats/safetensors.h"

namespace cairn {

namespace {

/// On rank 0, `fill(host, chunk, first)` gives the values for the chunk at element `first`.
template <class Fill>
void broadcast_in_chunks(ProcessGroup& group, const NamedTensors& tensors, const Fill& fill) {
  at::Tensor buffer;
  group.all_or_none([&] { buffer = at::empty({largest_chunk_bytes(tensors)}, at::kByte); });
  for (const NamedTensor& named : tensors) {
    int64_t first = 0;
    for_each_chunk(named.tensor, [&](const at::Tensor& chunk) {
      const at::Tensor host =
          buffer.narrow(0, 0, total_bytes({chunk})).view(chunk.scalar_type()).view(chunk.sizes());
      if (group.is_leader()) fill(host, NamedTensor{.name = named.name, .tensor = chunk}, first);
      group.broadcast_tensor(host);
      if (!chunk.is_meta()) copy_from_host(host, chunk);
      first += chunk.numel();
    });
  }
}

}  // namespace

void broadcast_tensors(ProcessGroup& group, const NamedTensors& tensors) {
  broadcast_in_chunks(group, tensors,
                      [](const at::Tensor& host, const NamedTensor& chunk, int64_t /*first*/) {
                        host.copy_(chunk.tensor.cpu());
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
  broadcast_in_chunks(group, into,
                      [&](const at::Tensor& host, const NamedTensor& chunk, int64_t first) {
                        file->read_into(host, chunk.name, first);
                      });
}

void restore_tensors(FileSystem& files, ProcessGroup& group, const Path& file,
                     const NamedTensors& into, const NamedTensors& others) {
  std::unique_ptr<SafetensorsReader> reader;
  group.on_leader([&] {
    reader = std::make_unique<SafetensorsReader>(files, file);
    NamedTensors known = into;
    known.insert(known.end(), others.begin(), others.end());
    require_fit(*reader, into, known);
  });
  read_and_broadcast(group, reader.get(), into);
}

bool restore_part(FileSystem& files, ProcessGroup& group, const Checkpoint& checkpoint,
                  const StatePart& part) {
  const bool has_tensors = checkpoint.has_file(part.file_name());
  const bool has_scalars = checkpoint.manifest.scalars.contains(part.name);
  if (has_tensors) {
    const NamedTensors into = part.state->tensors();
    restore_tensors(files, group, checkpoint.path_of(part.file_name()), into,
                    part.state->for_file(into));
  }
  if (has_scalars) part.state->restore_scalars(checkpoint.manifest.scalars.at(part.name));
  return has_tensors || has_scalars;
}

}  // namespace cairn
