#pragma once

#include "cairn/storage/s3_client.h"

namespace cairn {

/// How a request is signed.
struct S3Route {
  std::string region;
  bool is_anonymous = false;
};

/// Makes the request once, with the library's own retries. Its `problem` gives no advice.
S3Response exchange_with_s3(const S3Request& request, const S3Route& route);

}  // namespace cairn
