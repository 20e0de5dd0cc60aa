#include "cairn/core/hash.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <new>

#include "cairn/core/file_system.h"
#include "cairn/core/text.h"

namespace cairn {

void Hasher::Free::operator()(XXH3_state_s* state) const {
  XXH3_freeState(state);
}

Hasher::Hasher() : state_(XXH3_createState()) {
  if (!state_) throw std::bad_alloc();
  XXH3_64bits_reset(state_.get());
}

void Hasher::add(std::string_view bytes) {
  XXH3_64bits_update(state_.get(), bytes.data(), bytes.size());
}

void Hasher::add_number(int64_t number) {
  XXH3_64bits_update(state_.get(), &number, sizeof number);
}

std::string Hasher::hex() const {
  return fmt::format("{:016x}", XXH3_64bits_digest(state_.get()));
}

uint64_t hash_number(std::string_view bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

std::string hash_hex(std::string_view bytes) {
  Hasher hasher;
  hasher.add(bytes);
  return hasher.hex();
}

std::string hash_file(const ReadableFile& file) {
  Hasher hasher;
  for_each_block(file, file.size(), [&hasher](std::string_view block) { hasher.add(block); });
  return hasher.hex();
}

}  // namespace cairn
