#include "cairn/core/json.h"

namespace cairn {

bool exceeds_json_limits(std::string_view json, bool counts_keys) {
  constexpr size_t kMaxDepth = 32;
  constexpr int64_t kMaxKeyPairs = 200'000'000;
  std::vector<int64_t> keys{0};  // Of each open object so far.
  int64_t pairs = 0;
  bool quoted = false;
  for (size_t at = 0; at < json.size(); ++at) {
    const char character = json[at];
    if (character == '"') {
      quoted = !quoted;
    } else if (quoted) {
      if (character == '\\') ++at;
    } else if (character == '[' || character == '{') {
      if (keys.size() > kMaxDepth) return true;
      keys.push_back(0);
    } else if (character == ']' || character == '}') {
      if (keys.size() > 1) keys.pop_back();
    } else if (character == ':' && counts_keys) {
      pairs += keys.back()++;
      if (pairs > kMaxKeyPairs) return true;
    }
  }
  return false;
}

}  // namespace cairn
