#include "cairn/checkpoint/restore.h"

#include <ATen/ops/empty.h>

#include "cairn/formats/safetensors.h"

namespace cairn {

void restore_tensors(FileSystem& files, Group& group, const Path& file, const NamedTensors& into) {
  std::unique_ptr<SafetensorsReader> reader;
  group.on_leader([&] {
    reader = std::make_unique<SafetensorsReader>(files, file);
    if (const auto mismatches = reader->mismatches(into); !mismatches.empty()) {
      refuse(file, " does not fit this model: ", join_some(mismatches));
    }
  });
  for (const NamedTensor& named : into) {
    int64_t first = 0;
    for_each_chunk(named.tensor, [&](const at::Tensor& chunk) {
      const at::Tensor host =
          reader ? reader->read_part(named.name, first, chunk.sizes()).to(chunk.scalar_type())
                 : at::empty(chunk.sizes(), chunk.scalar_type());
      group.broadcast(host.view({-1}));
      copy_from_host(host, chunk);
      first += chunk.numel();
    });
  }
}

bool restore_part(FileSystem& files, Group& group, const Checkpoint& checkpoint,
                  const StatePart& part) {
  const bool has_tensors = checkpoint.has_file(part.file_name());
  const bool has_scalars = checkpoint.manifest.contains(part.name);
  if (has_tensors) {
    restore_tensors(files, group, checkpoint.folder / part.file_name(), part.state->tensors());
  }
  if (has_scalars) part.state->restore_scalars(checkpoint.manifest.at(part.name));
  return has_tensors || has_scalars;
}

}  // namespace cairn
