#pragma once

#include <cstdint>
#include <ranges>
#include <string_view>

#include "cairn/core/error.h"

// Reading binary formats, with every length checked.
namespace cairn {

inline std::string_view bytes_at(std::string_view bytes, uint64_t offset, uint64_t count) {
  if (offset > bytes.size() || count > bytes.size() - offset) fail("the file is cut short");
  return bytes.substr(offset, count);
}

/// Removes the first `count` bytes, and returns them.
inline std::string_view take_bytes(std::string_view& bytes, uint64_t count) {
  const std::string_view taken = bytes_at(bytes, 0, count);
  bytes.remove_prefix(count);
  return taken;
}

inline uint64_t big_endian(std::string_view bytes) {
  uint64_t value = 0;
  for (const char byte : bytes) value = value << 8U | static_cast<uint8_t>(byte);
  return value;
}

inline uint64_t little_endian(std::string_view bytes) {
  uint64_t value = 0;
  for (const char byte : std::views::reverse(bytes)) {
    value = value << 8U | static_cast<uint8_t>(byte);
  }
  return value;
}

}  // namespace cairn
