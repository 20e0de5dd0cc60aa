// A file is records of a length, its checksum, a protobuf `Event`, and that one's checksum.
#include "cairn/report/tensorboard.h"

#include <isa-l/crc.h>

#include <array>
#include <bit>
#include <chrono>
#include <ranges>
#include <utility>

#include "cairn/core/log.h"

namespace cairn {
namespace {

constexpr std::string_view kEventFilePrefix = "events.out.tfevents.";
constexpr size_t kRecordHead = 12;
constexpr size_t kRecordTail = 4;
constexpr size_t kMaxRecordBytes = size_t{4} << 20U;

// The numbers of the fields in TensorFlow's messages, each after its message's name.
constexpr unsigned kEventFileVersion = 3;
constexpr unsigned kEventSummary = 5;
constexpr unsigned kEventSessionLog = 7;
constexpr unsigned kSummaryValue = 1;
constexpr unsigned kValueTag = 1;
constexpr unsigned kValueImage = 4;
constexpr unsigned kValueTensor = 8;
constexpr unsigned kValueMetadata = 9;
constexpr unsigned kImageEncoded = 4;
constexpr unsigned kMetadataPlugin = 1;
constexpr unsigned kPluginName = 1;
constexpr unsigned kTensorShape = 2;
constexpr unsigned kTensorStrings = 8;
// These are encoded already.
constexpr const char* kSessionHasStarted = "\x08\x01";
constexpr const char* kTensorIsOfStrings = "\x08\x07";
constexpr char kValueFloatFollows = '\x15';

template <class T>
std::string raw_bytes(T value) {
  const auto bytes = std::bit_cast<std::array<char, sizeof(T)>>(value);
  return {bytes.data(), bytes.size()};
}

/// CRC-32C, rotated and offset as TensorFlow's records have it.
std::string masked_checksum(std::string bytes) {
  const uint32_t crc = crc32_iscsi(reinterpret_cast<unsigned char*>(bytes.data()),
                                   static_cast<int>(bytes.size()), ~0U);
  return raw_bytes(std::rotr(~crc, 15) + 0xa282ead8U);
}

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7U) bytes += static_cast<char>(value | 0x80U);
  return bytes + static_cast<char>(value);
}

std::string nested_field(unsigned number, const std::string& contents) {
  return varint(number << 3U | 2U) + varint(contents.size()) + contents;
}

double seconds_since_1970() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// The time is field 1 and the step field 2, so the step begins at a fixed place.
constexpr size_t kStepOffset = 10;

std::string event_record(int64_t step, const std::string& contents) {
  const std::string event = cat('\x09', raw_bytes(seconds_since_1970()), '\x10',
                                varint(static_cast<uint64_t>(step)), contents);
  const std::string length = raw_bytes(uint64_t{event.size()});
  return length + masked_checksum(length) + event + masked_checksum(event);
}

/// The length of the file before its first record that is torn, or that `goes` says so of.
template <class Goes>
uint64_t length_to_keep(const ReadableFile& file, const Goes& goes) {
  std::string unread;
  uint64_t kept = 0;
  bool ended = false;
  for_each_block(file, file.size(), [&](std::string_view block) {
    if (!ended) unread += block;
    std::string_view rest = unread;
    while (!ended && rest.size() >= kRecordHead) {
      uint64_t length = 0;
      rest.copy(reinterpret_cast<char*>(&length), sizeof length);
      ended = length <= kStepOffset || length > kMaxRecordBytes;
      if (ended || rest.size() < kRecordHead + length + kRecordTail) break;
      const std::string_view event = rest.substr(kRecordHead, length);
      uint64_t step = 0;
      for (unsigned shift = 0; const char byte : event.substr(kStepOffset, 9)) {
        step |= uint64_t{static_cast<uint8_t>(byte) & 0x7fU} << std::exchange(shift, shift + 7);
        if (static_cast<uint8_t>(byte) < 0x80) break;
      }
      ended = goes(static_cast<int64_t>(step), event);
      if (ended) break;
      kept += kRecordHead + length + kRecordTail;
      rest.remove_prefix(kRecordHead + length + kRecordTail);
    }
    unread.erase(0, unread.size() - rest.size());
  });
  return kept;
}

}  // namespace

TensorBoardLog::TensorBoardLog(FileSystem& files, const Path& folder, int64_t last_step,
                               bool redoes_validation, bool can_append) {
  constexpr std::string_view kSuffix = ".cairn";
  bool has_earlier_step = false;
  const auto goes = [&](int64_t step, std::string_view event) {
    has_earlier_step = has_earlier_step || (step > 0 && step < last_step);
    return step > last_step ||
           (redoes_validation && step == last_step && event.find("val/") != std::string_view::npos);
  };
  files.make_folders(folder);
  // TensorBoard reads the files in the order of their names, and clocks differ between nodes.
  auto time = static_cast<int64_t>(seconds_since_1970());
  const std::vector<std::string> names = files.list(folder);
  for (const std::string& name : std::views::reverse(names)) {
    const size_t suffix = name.find(kSuffix);
    if (!name.starts_with(kEventFilePrefix) || suffix == std::string::npos) continue;
    time = std::max(
        time, parse_integer(name.substr(kEventFilePrefix.size(), suffix - kEventFilePrefix.size()))
                      .value_or(0) +
                  1);
    const uint64_t kept = last_step == 0 ? 0 : length_to_keep(*files.open(folder / name), goes);
    if (kept == 0) {
      files.remove(folder / name);
    } else if (kept < files.info(folder / name).bytes) {
      LogFile(files, folder / name, kept, can_append).sync();
    }
    if (has_earlier_step) break;  // The older files have only steps before that one.
  }
  file_ = std::make_unique<LogFile>(files, folder / cat(kEventFilePrefix, time, kSuffix), 0,
                                    can_append);
  file_->append(event_record(0, nested_field(kEventFileVersion, "brain.Event:2")));
  // A session's start has a TensorBoard that is already open forget the steps from there on.
  file_->append(event_record(last_step + 1, nested_field(kEventSessionLog, kSessionHasStarted)));
}

void TensorBoardLog::write_config(int64_t step, const std::string& yaml) {
  std::string block;  // Markdown shows indented lines as they are.
  std::istringstream lines(yaml);
  for (std::string line; std::getline(lines, line);) block += cat("    ", line, "\n");
  // A tensor of one string, for the text plugin.
  const std::string value =
      nested_field(kValueTag, "config") +
      nested_field(kValueMetadata,
                   nested_field(kMetadataPlugin, nested_field(kPluginName, "text"))) +
      nested_field(kValueTensor, kTensorIsOfStrings + nested_field(kTensorShape, "") +
                                     nested_field(kTensorStrings, block));
  file_->append(
      event_record(step, nested_field(kEventSummary, nested_field(kSummaryValue, value))));
}

void TensorBoardLog::write_picture(int64_t step, const std::string& name, const std::string& png) {
  if (png.size() > kMaxRecordBytes / 2) return;
  const std::string value = nested_field(kValueTag, "val/" + name) +
                            nested_field(kValueImage, nested_field(kImageEncoded, png));
  file_->append(
      event_record(step, nested_field(kEventSummary, nested_field(kSummaryValue, value))));
}

void TensorBoardLog::sync() {
  try {
    file_->sync();
  } catch (const Error& error) {
    log::warn(error.what(), "; TensorBoard is behind until the next save");
  }
}

void TensorBoardLog::write(const Json& event) {
  const bool is_step = event.at("event") == "step";
  if (!is_step && event.at("event") != "eval") return;
  std::string summary;
  for (const auto& [name, value] : event.items()) {
    if (!value.is_number_float()) continue;
    summary +=
        nested_field(kSummaryValue, nested_field(kValueTag, (is_step ? "train/" : "val/") + name) +
                                        kValueFloatFollows + raw_bytes(value.get<float>()));
  }
  file_->append(
      event_record(event.at("step").get<int64_t>(), nested_field(kEventSummary, summary)));
}

}  // namespace cairn
