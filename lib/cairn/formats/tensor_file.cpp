#include "cairn/formats/tensor_file.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <set>

namespace cairn {

std::vector<std::string> TensorFile::mismatches(const NamedTensors& wanted) const {
  std::vector<std::string> lines;
  for (const auto& [name, tensor] : wanted) {
    const auto entry = entries_.find(name);
    if (entry == entries_.end()) {
      lines.push_back(cat(name, " is missing"));
    } else if (tensor.sizes() != entry->second.shape) {
      lines.push_back(cat(name, " is ", at::IntArrayRef(entry->second.shape), " and should be ",
                          tensor.sizes()));
    }
  }
  return lines;
}

std::vector<std::string> TensorFile::names_other_than(const NamedTensors& wanted) const {
  std::set<std::string> names;
  for (const auto& entry : entries_) names.insert(entry.first);
  for (const NamedTensor& named : wanted) names.erase(named.name);
  return {names.begin(), names.end()};
}

void TensorFile::read_into(const at::Tensor& host, const std::string& name, int64_t first) const {
  const Entry& entry = entries_.at(name);
  const bool converts = host.scalar_type() != entry.type;
  const at::Tensor part = converts ? at::empty(host.sizes(), entry.type) : host;
  const auto skipped = static_cast<uint64_t>(first * part.element_size());
  TORCH_CHECK(skipped + part.nbytes() <= entry.bytes, "reading past the end of ", name);
  read_bytes(entry, skipped, bytes_of(part));
  if (converts) host.copy_(part);
}

at::Tensor TensorFile::read(const std::string& name) const {
  at::Tensor whole = at::empty(entries_.at(name).shape, entries_.at(name).type);
  read_into(whole, name, 0);
  return whole;
}

void TensorFile::rename(const std::function<std::string(const std::string&)>& new_name) {
  for (auto& [name, entry] : std::exchange(entries_, {})) {
    entries_.emplace(new_name(name), std::move(entry));
  }
}

bool TensorView::lies_within(uint64_t elements) const {
  if (strides.size() != shape.size() || offset < 0) return false;
  if (std::ranges::count(shape, 0) > 0) return true;
  int64_t last = offset;
  for (size_t i = 0; i < shape.size(); ++i) {
    int64_t reach = 0;
    if (strides[i] < 0 || __builtin_mul_overflow(strides[i], shape[i] - 1, &reach) ||
        __builtin_add_overflow(last, reach, &last)) {
      return false;
    }
  }
  return std::cmp_less(last, elements);
}

at::ScalarType type_named(const std::string& name) {
  for (const at::ScalarType type :
       {at::kBool, at::kByte, at::kChar, at::kShort, at::kInt, at::kLong, at::kHalf, at::kBFloat16,
        at::kFloat, at::kDouble, at::kComplexFloat, at::kComplexDouble, at::kUInt16, at::kUInt32,
        at::kUInt64}) {
    if (c10::getDtypeNames(type).first == name) return type;
  }
  refuse("Cairn takes no tensors of the type ", in_quotes(name));
}

uint64_t bytes_for_shape(const std::vector<int64_t>& shape, at::ScalarType type) {
  auto bytes = static_cast<int64_t>(c10::elementSize(type));
  // Even an empty tensor needs strides, so its other lengths must multiply too.
  for (const int64_t length : shape) {
    if (length < 0 || __builtin_mul_overflow(bytes, std::max<int64_t>(length, 1), &bytes)) {
      fail("its shape is too large");
    }
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : static_cast<uint64_t>(bytes);
}

}  // namespace cairn
