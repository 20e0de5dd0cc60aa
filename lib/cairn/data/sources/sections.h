#pragma once

#include <string>
#include <vector>

#include "cairn/formats/bytes.h"

// A listing or an index is a row of sections. Each is its length and its values, as they lie in
// memory.
namespace cairn {

template <class Values>
void pack_section(std::string& packed, const Values& values) {
  const uint64_t bytes = values.size() * sizeof(values[0]);
  packed.append(reinterpret_cast<const char*>(&bytes), sizeof bytes);
  packed.append(reinterpret_cast<const char*>(values.data()), bytes);
}

/// Removes the first section, and returns its bytes.
inline std::string_view view_section(std::string_view& packed) {
  return take_bytes(packed, little_endian(take_bytes(packed, sizeof(uint64_t))));
}

template <class Values = std::string>
Values take_section(std::string_view& packed) {
  const std::string_view bytes = view_section(packed);
  Values values;
  values.resize(bytes.size() / sizeof(values[0]));
  bytes.copy(reinterpret_cast<char*>(values.data()), values.size() * sizeof(values[0]));
  return values;
}

inline void pack_texts(std::string& packed, const std::vector<std::string>& texts) {
  std::string all;
  for (const std::string& text : texts) pack_section(all, text);
  pack_section(packed, all);
}

inline std::vector<std::string> take_texts(std::string_view& packed) {
  std::vector<std::string> texts;
  for (std::string_view all = view_section(packed); !all.empty();) {
    texts.emplace_back(view_section(all));
  }
  return texts;
}

}  // namespace cairn
