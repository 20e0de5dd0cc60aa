#include "cairn/formats/safetensors.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/zeros_like.h>

#include "cairn/checkpoint/restore.h"
#include "support/testing.h"

namespace cairn {
namespace {

void require_header_refusal(const std::string& header, const std::string& part) {
  const Scratch scratch;
  std::string length(8, '\0');
  for (size_t i = 0; i < 4; ++i) length[i] = static_cast<char>(header.size() >> (8 * i));
  const Path path = scratch.write("bad.safetensors", length + header + "12345678");
  require_refusal([&] { const SafetensorsReader reader(local_file_system(), path); },
                  {"bad.safetensors", part});
}

}  // namespace

TEST_CASE("tensors of any layout are saved and restored in pieces of at most 4 MiB") {
  const at::Tensor counting = at::arange(3'000'000, at::kFloat);
  const NamedTensors saved{
      {.name = "many rows",
       .tensor = counting.view({300, 100, 10, 10}).contiguous(at::MemoryFormat::ChannelsLast)},
      {.name = "long rows",
       .tensor = counting.view({2, 15, 1000, 100}).contiguous(at::MemoryFormat::ChannelsLast)},
      {.name = "scalar", .tensor = at::arange(7, 8, at::kLong).squeeze()}};
  std::string bytes;
  write_safetensors(saved, [&bytes](std::string_view piece) {
    REQUIRE(piece.size() <= size_t{4} << 20U);
    bytes += piece;
  });
  const Scratch scratch;
  const Path path = scratch.write("a.safetensors", bytes);
  REQUIRE(SafetensorsReader(local_file_system(), path).read("long rows").flatten().equal(counting));

  NamedTensors restored = saved;
  for (NamedTensor& named : restored) named.tensor = at::zeros_like(named.tensor);
  ProcessGroup alone{DistEnv()};
  const SafetensorsReader reader(local_file_system(), path);
  read_and_broadcast(alone, &reader, restored);
  for (size_t i = 0; i < saved.size(); ++i) {
    REQUIRE(restored[i].tensor.equal(saved[i].tensor));
    REQUIRE(restored[i].tensor.strides() == saved[i].tensor.strides());
  }

  restored[0].name = "renamed";
  restored[1].tensor = counting;
  require_refusal([&] { require_fit(reader, restored, restored); },
                  {"renamed is missing", "long rows is [2, 15, 1000, 100]"});
}

TEST_CASE("a safetensors header is checked against the file") {
  const auto entry = [](const std::string& type, const std::string& shape, const std::string& end) {
    return cat(R"({"w":{"dtype":")", type, R"(","shape":[)", shape, R"(],"data_offsets":[0,)", end,
               "]}}");
  };
  require_header_refusal(entry("F32", "4", "16"), "beyond the end");
  require_header_refusal(entry("F32", "3", "8"), "does not match");
  require_header_refusal(entry("F32", "-2", "8"), "impossible");
  require_header_refusal(entry("F32", "4294967296,4294967296", "0"), "too large");
  require_header_refusal(entry("F3", "2", "8"), "not supported");
  require_header_refusal(
      R"({"w":{"dtype":)" + std::string(100'000, '[') + std::string(100'000, ']') + "}}",
      "not JSON");
}

}  // namespace cairn
