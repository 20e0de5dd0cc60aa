#include "cairn/formats/idx.h"

#include "support/testing.h"

namespace cairn {
namespace {

using namespace std::string_literals;

void require_idx_refusal(const std::string& bytes, const std::string& part) {
  const Scratch scratch;
  require_refusal([&] { read_idx(local_file_system(), scratch.write("data.idx", bytes)); },
                  {"data.idx", part});
}

}  // namespace

TEST_CASE("an IDX file gives its shape and values") {
  const Scratch scratch;
  const IdxArray array = read_idx(
      local_file_system(), scratch.write("a", "\0\0\x08\x02\0\0\0\x01\0\0\0\x03\x07\0\xff"s));
  REQUIRE(array.shape == std::vector<int64_t>{1, 3});
  REQUIRE(array.values == std::vector<uint8_t>{7, 0, 255});
}

TEST_CASE("an IDX file that contradicts its header is refused by name") {
  require_idx_refusal("", "neither");
  require_idx_refusal("\0\0\x0d\x01\0\0\0\x01....."s, "unsigned bytes");
  require_idx_refusal("\0\0\x08\x02\0\0\0\x01"s, "header is cut short");
  require_idx_refusal("\0\0\x08\x01\xff\0\0\0.."s, "cut short");
  require_idx_refusal("\0\0\x08\x01\0\0\0\x01.."s, "more than");
  require_idx_refusal("\0\0\x08\x01\0\0\0\0"s, "empty");
  require_idx_refusal("\0\0\x08\x02\xff\xff\xff\xff\xff\xff\xff\xff"s, "limit");
  require_idx_refusal("\x1f\x8b\x08\0\0\0\0\0"s, "gzip");
}

}  // namespace cairn
