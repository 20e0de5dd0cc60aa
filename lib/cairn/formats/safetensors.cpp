#include "cairn/formats/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>

#include "cairn/core/error.h"
#include "cairn/core/json.h"

namespace cairn {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors is little-endian");

/// The file starts with the length of its JSON header.
using HeaderLength = std::array<char, sizeof(uint64_t)>;
constexpr uint64_t kMaxHeaderBytes = uint64_t{16} << 20U;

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
  for (const auto& length : json.at("shape")) {
    entry.shape.push_back(static_cast<int64_t>(count_in(length)));
  }
  if (bytes_for_shape(entry.shape, entry.type) != entry.bytes) {
    fail("its shape does not match its ", entry.bytes, " bytes");
  }
  return entry;
}

/// The format has the tensors follow each other without a gap, up to the end of the file.
void require_covered(const TensorFile& file, uint64_t start, uint64_t end) {
  std::vector<std::pair<uint64_t, uint64_t>> spans{{end, 0}};
  for (const auto& [name, entry] : file.entries()) spans.emplace_back(entry.offset, entry.bytes);
  std::ranges::sort(spans);
  for (const auto& [offset, bytes] : spans) {
    if (offset != start) {
      refuse(file.path(), " is damaged: at byte ", std::min(offset, start), ", ",
             offset < start ? "two tensors overlap" : "it has data that belongs to no tensor");
    }
    start += bytes;
  }
}

}  // namespace

SafetensorsLayout lay_out_safetensors(NamedTensors tensors,
                                      const std::map<std::string, std::string>& metadata) {
  // Wider types go first, which aligns every tensor for readers that map the file.
  std::ranges::stable_sort(tensors, std::greater(),
                           [](const NamedTensor& named) { return named.tensor.element_size(); });
  nlohmann::json header = {{"__metadata__", metadata}};
  header["__metadata__"]["format"] = "pt";
  uint64_t offset = 0;
  for (const NamedTensor& named : tensors) {
    const uint64_t end = offset + named.tensor.nbytes();
    header[named.name] = {{"dtype", type_name(named)},
                          {"shape", named.tensor.sizes().vec()},
                          {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const auto length = std::bit_cast<HeaderLength>(uint64_t{text.size()});
  return {.start = std::string(length.data(), length.size()) + text, .tensors = std::move(tensors)};
}

void write_safetensors(const NamedTensors& tensors,
                       const std::function<void(std::string_view)>& emit,
                       const std::map<std::string, std::string>& metadata) {
  const SafetensorsLayout layout = lay_out_safetensors(tensors, metadata);
  emit(layout.start);
  for (const NamedTensor& named : layout.tensors) for_each_host_chunk(named.tensor, emit);
}

SafetensorsReader::SafetensorsReader(std::unique_ptr<ReadableFile> file, const Path& path)
    : TensorFile(path), file_(std::move(file)) {
  HeaderLength prefix{};
  if (file_->size() < prefix.size()) refuse(path, " is too short to be a safetensors file");
  file_->read(0, prefix);
  const auto length = std::bit_cast<uint64_t>(prefix);
  if (std::ranges::all_of(prefix, [](unsigned char byte) {
        return std::isprint(byte) != 0 || std::isspace(byte) != 0;
      })) {
    refuse(path,
           " is text, such as a web page or a pointer of Git LFS, and not a PyTorch or safetensors "
           "file; download it again");
  }
  if (length > std::min(kMaxHeaderBytes, file_->size() - prefix.size())) {
    refuse(path, " is not a safetensors file, or its header is cut short or over ",
           format_bytes(kMaxHeaderBytes));
  }
  std::string text(length, '\0');
  file_->read(prefix.size(), text);
  const auto header = parse_json<nlohmann::json>(text);
  if (!header.is_object()) refuse(path, " is not a safetensors file: its header is not JSON");

  const uint64_t data_start = prefix.size() + length;
  for (const auto& [name, json] : header.items()) {
    if (name == "__metadata__") {
      for (const auto& [key, value] : json.items()) {
        if (value.is_string()) metadata_[key] = value.get<std::string>();
      }
      continue;
    }
    try {
      add(name, parse_entry(json, data_start, file_->size() - data_start));
    } catch (const std::exception& error) {
      refuse(path, ": cannot read the tensor ", in_quotes(name), ": ", error.what());
    }
  }
  require_covered(*this, data_start, file_->size());
}

void SafetensorsReader::read_bytes(const Entry& entry, uint64_t skipped,
                                   std::span<char> into) const {
  file_->read(entry.offset + skipped, into);
}

}  // namespace cairn
