#include "cairn/formats/safetensors.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <array>
#include <bit>
#include <set>

#include "cairn/core/error.h"
#include "cairn/core/json.h"

namespace cairn {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors is little-endian");

/// The file starts with the length of its JSON header.
using HeaderLength = std::array<char, sizeof(uint64_t)>;
constexpr uint64_t kLargestHeader = uint64_t{16} << 20U;

using TypeName = std::pair<at::ScalarType, std::string_view>;
constexpr std::array<TypeName, 10> kTypeNames{{{at::kDouble, "F64"},
                                               {at::kFloat, "F32"},
                                               {at::kHalf, "F16"},
                                               {at::kBFloat16, "BF16"},
                                               {at::kLong, "I64"},
                                               {at::kInt, "I32"},
                                               {at::kShort, "I16"},
                                               {at::kChar, "I8"},
                                               {at::kByte, "U8"},
                                               {at::kBool, "BOOL"}}};

std::string_view type_name(const NamedTensor& named) {
  const auto* entry = std::ranges::find(kTypeNames, named.tensor.scalar_type(), &TypeName::first);
  if (entry == kTypeNames.end()) {
    fail("cannot save ", named.name, " of type ", named.tensor.dtype());
  }
  return entry->second;
}

uint64_t count_in(const nlohmann::json& value) {
  if (!value.is_number_unsigned() || value.get<uint64_t>() > INT64_MAX) {
    fail("it has an impossible size or offset");
  }
  return value.get<uint64_t>();
}

SafetensorsReader::Entry parse_entry(const nlohmann::json& json, uint64_t data_start,
                                     uint64_t data_bytes) {
  const auto name = json.at("dtype").get<std::string>();
  const auto* type = std::ranges::find(kTypeNames, name, &TypeName::second);
  if (type == kTypeNames.end()) fail("its type ", in_quotes(name), " is not supported");
  const uint64_t begin = count_in(json.at("data_offsets").at(0));
  const uint64_t end = count_in(json.at("data_offsets").at(1));
  if (begin > end || end > data_bytes) fail("it lies beyond the end of the file");

  SafetensorsReader::Entry entry{
      .type = type->first, .shape = {}, .offset = data_start + begin, .bytes = end - begin};
  uint64_t bytes = c10::elementSize(entry.type);
  for (const auto& length : json.at("shape")) {
    if (__builtin_mul_overflow(bytes, count_in(length), &bytes)) fail("its shape is too large");
    entry.shape.push_back(length.get<int64_t>());
  }
  if (bytes != entry.bytes) fail("its shape does not match its ", entry.bytes, " bytes");
  return entry;
}

}  // namespace

void write_safetensors(const NamedTensors& tensors,
                       const std::function<void(std::string_view)>& emit) {
  // Wider types go first, which aligns every tensor for readers that map the file.
  NamedTensors ordered = tensors;
  std::ranges::stable_sort(ordered, std::greater(),
                           [](const NamedTensor& named) { return named.tensor.element_size(); });
  nlohmann::json header = {{"__metadata__", {{"format", "pt"}}}};
  uint64_t offset = 0;
  for (const NamedTensor& named : ordered) {
    const uint64_t end = offset + named.tensor.nbytes();
    header[named.name] = {{"dtype", type_name(named)},
                          {"shape", named.tensor.sizes().vec()},
                          {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const auto length = std::bit_cast<HeaderLength>(uint64_t{text.size()});
  emit({length.data(), length.size()});
  emit(text);
  for (const NamedTensor& named : ordered) for_each_host_chunk(named.tensor, emit);
}

SafetensorsReader::SafetensorsReader(FileSystem& files, Path path)
    : path_(std::move(path)), file_(files.open(path_)) {
  HeaderLength prefix{};
  if (file_->size() < prefix.size()) refuse(path_, " is too short to be a safetensors file");
  file_->read(0, prefix);
  const auto length = std::bit_cast<uint64_t>(prefix);
  if (length > std::min(kLargestHeader, file_->size() - prefix.size())) {
    refuse(path_, " is not a safetensors file, or its header is cut short or over ",
           format_bytes(kLargestHeader));
  }
  std::string text(length, '\0');
  file_->read(prefix.size(), text);
  const auto header = parse_json<nlohmann::json>(text);
  if (!header.is_object()) refuse(path_, " is not a safetensors file: its header is not JSON");

  const uint64_t data_start = prefix.size() + length;
  for (const auto& [name, json] : header.items()) {
    if (name == "__metadata__") continue;
    try {
      entries_[name] = parse_entry(json, data_start, file_->size() - data_start);
    } catch (const std::exception& error) {
      refuse(path_, ": cannot read the tensor ", in_quotes(name), ": ", error.what());
    }
  }
}

std::vector<std::string> SafetensorsReader::mismatches(const NamedTensors& wanted) const {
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

std::vector<std::string> SafetensorsReader::names_other_than(const NamedTensors& wanted) const {
  std::set<std::string> names;
  for (const auto& entry : entries_) names.insert(entry.first);
  for (const NamedTensor& named : wanted) names.erase(named.name);
  return {names.begin(), names.end()};
}

void SafetensorsReader::read_into(const at::Tensor& host, const std::string& name,
                                  int64_t first) const {
  const Entry& entry = entries_.at(name);
  const bool converts = host.scalar_type() != entry.type;
  const at::Tensor part = converts ? at::empty(host.sizes(), entry.type) : host;
  const auto skipped = static_cast<uint64_t>(first * part.element_size());
  TORCH_CHECK(skipped + part.nbytes() <= entry.bytes, "reading past the end of ", name);
  file_->read(entry.offset + skipped, bytes_of(part));
  if (converts) host.copy_(part);
}

at::Tensor SafetensorsReader::read(const std::string& name) const {
  at::Tensor whole = at::empty(entries_.at(name).shape, entries_.at(name).type);
  read_into(whole, name, 0);
  return whole;
}

}  // namespace cairn
