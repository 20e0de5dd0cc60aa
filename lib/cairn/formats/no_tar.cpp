#include "cairn/core/error.h"
#include "cairn/formats/shard.h"

namespace cairn {
namespace {

constexpr const char* kNoTar =
    "this build has no libarchive for tar files; install it and build again";

}  // namespace

const ShardReader& tar_reader() {
  refuse(kNoTar);
}

void write_tar(const std::function<void(const TarMemberSink&)>& /*fill*/,
               const std::function<void(std::string_view)>& /*emit*/) {
  refuse(kNoTar);
}

}  // namespace cairn
