#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

struct XXH3_state_s;

namespace cairn {

/// Streaming 64-bit XXH3. It detects damage; it is no defence against forgery.
class Hasher {
 public:
  Hasher();

  void add(std::string_view bytes);
  void add_number(int64_t number);

  /// Sixteen lowercase hex digits, as `xxhsum -H3` prints them.
  std::string hex() const;

 private:
  struct Free {
    void operator()(XXH3_state_s* state) const;
  };
  std::unique_ptr<XXH3_state_s, Free> state_;
};

std::string hash_hex(std::string_view bytes);
uint64_t hash_number(std::string_view bytes);

class ReadableFile;

/// Returns the hash of all the file's bytes, in hex.
std::string hash_file(const ReadableFile& file);

}  // namespace cairn
