#include "cairn/storage/buckets.h"
#include "cairn/storage/carrier.h"

namespace cairn {
namespace {

[[noreturn]] void refuse_buckets() {
  refuse(
      "this build of Cairn cannot use s3:// paths, as it was made without the library aws-c-s3; ",
      "install Cairn from a wheel, or again with micromamba on the PATH, or mount the bucket");
}

}  // namespace

FileSystem& bucket_file_system() {
  refuse_buckets();
}

std::unique_ptr<Carrier> make_own_carrier() {
  refuse_buckets();
}

}  // namespace cairn
