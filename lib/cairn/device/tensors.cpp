#include "cairn/device/tensors.h"

#include <ATen/TensorIterator.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/sum.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>

namespace cairn {

std::vector<at::Tensor> without_names(const NamedTensors& named) {
  std::vector<at::Tensor> tensors;
  tensors.reserve(named.size());
  for (const NamedTensor& entry : named) tensors.push_back(entry.tensor);
  return tensors;
}

int64_t total_bytes(const std::vector<at::Tensor>& tensors) {
  int64_t total = 0;
  for (const at::Tensor& tensor : tensors) total += tensor.numel() * tensor.element_size();
  return total;
}

at::Tensor empty_like_on(at::Device device, const at::Tensor& like) {
  return at::empty_strided(like.sizes(), like.strides(), like.options().device(device));
}

at::Tensor flat_view(const at::Tensor& tensor) {
  TORCH_CHECK(tensor.is_non_overlapping_and_dense(), "a flat view needs a dense tensor");
  return tensor.detach().as_strided({tensor.numel()}, {1});
}

std::span<char> bytes_of(const at::Tensor& tensor) {
  TORCH_CHECK(tensor.is_cpu() && tensor.is_contiguous(), "bytes need a contiguous host tensor");
  return {static_cast<char*>(tensor.data_ptr()), tensor.nbytes()};
}

FlatTensors::FlatTensors(const std::vector<at::Tensor>& like, int64_t slices) {
  // Vectorised kernels want each tensor to start on a cache line.
  const auto padded = [](int64_t elements) { return (elements + 15) / 16 * 16; };
  int64_t total = 0;
  for (const at::Tensor& tensor : like) total += padded(tensor.numel());
  all = at::zeros({(total + slices - 1) / slices * slices}, like.front().options());
  int64_t offset = 0;
  for (const at::Tensor& tensor : like) {
    views.push_back(all.as_strided(tensor.sizes(), tensor.strides(), offset));
    offset += padded(tensor.numel());
  }
}

void for_each_chunk(const at::Tensor& tensor, const std::function<void(const at::Tensor&)>& use,
                    int64_t most_bytes) {
  const int64_t bytes = tensor.numel() * tensor.element_size();
  if (bytes <= most_bytes) {
    if (bytes > 0) use(tensor.detach());
    return;
  }
  const int64_t rows = tensor.size(0);
  const int64_t rows_per_chunk = most_bytes / (bytes / rows);
  for (int64_t row = 0; row < rows; row += std::max<int64_t>(rows_per_chunk, 1)) {
    if (rows_per_chunk == 0) {
      for_each_chunk(tensor.detach().select(0, row), use, most_bytes);
    } else {
      use(tensor.detach().narrow(0, row, std::min(rows_per_chunk, rows - row)));
    }
  }
}

int64_t largest_chunk_bytes(const NamedTensors& tensors) {
  int64_t largest = 0;
  for (const NamedTensor& named : tensors) {
    for_each_chunk(named.tensor, [&](const at::Tensor& chunk) {
      largest = std::max(largest, total_bytes({chunk}));
    });
  }
  return largest;
}

void for_each_host_chunk(const at::Tensor& tensor,
                         const std::function<void(std::string_view)>& use) {
  std::vector<char> buffer;
  for_each_chunk(tensor, [&](const at::Tensor& chunk) {
    const at::Tensor host = chunk.cpu();
    if (host.is_contiguous()) {
      use({bytes_of(host).data(), host.nbytes()});
      return;
    }
    buffer.resize(host.nbytes());
    char* next = buffer.data();
    const auto gather = [&next](const at::Tensor& piece) {
      at::from_blob(next, piece.sizes(), piece.options()).copy_(piece);
      next += piece.nbytes();
    };
    // ATen copies this few elements on the calling thread.
    for_each_chunk(host, gather, (at::internal::GRAIN_SIZE - 1) * host.element_size());
    use({buffer.data(), buffer.size()});
  });
}

bool is_finite(const at::Tensor& tensor) {
  if (!tensor.is_floating_point()) return true;
  bool finite = true;
  for_each_chunk(flat_view(tensor), [&finite](const at::Tensor& chunk) {
    const at::Tensor host = chunk.cpu().to(at::kFloat);
    int bad = 0;  // No early exit, so that the loop is vectorised.
    for (const float value : std::span(host.const_data_ptr<float>(), host.numel())) {
      bad += std::isfinite(value) ? 0 : 1;
    }
    finite = finite && bad == 0;
  });
  return finite;
}

void sum_words(const std::vector<at::Tensor>& tensors, const at::Tensor& sums) {
  for (int64_t place = 0; const at::Tensor& tensor : tensors) {
    at::Tensor sum = sums[place++];
    at::sum_out(sum, tensor.view(at::kInt), 0, /*keepdim=*/false, at::kInt);
  }
}

void queue_write(std::span<const std::byte> bytes, const at::Tensor& into) {
  TORCH_CHECK(into.is_contiguous() && into.nbytes() == bytes.size(), "cannot write ", bytes.size(),
              " bytes to a tensor of shape ", into.sizes());
  // CUDA takes a copy of memory that is not pinned before it returns.
  into.copy_(at::from_blob(const_cast<std::byte*>(bytes.data()), into.sizes(), into.scalar_type()),
             /*non_blocking=*/true);
}

void copy_from_host(const at::Tensor& host, const at::Tensor& into) {
  into.copy_(into.is_cpu() ? host : at::empty_like(into, at::kCPU).copy_(host));
}

}  // namespace cairn
