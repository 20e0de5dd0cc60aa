#pragma once

#include <map>
#include <string>

#include "cairn/core/file_system.h"

// Requests to S3 and the stores that are like it. AWS's Common Runtime finds the credentials,
// signs, retries, and splits large transfers into parts.
namespace cairn {

using HttpFields = std::map<std::string, std::string>;

struct S3Request {
  /// `kPeek` is a GET in a single request, whose range may reach past the object's end.
  enum class Kind : uint8_t {
    kHead,
    kGet,
    kPeek,
    kPut,
    kDelete,
    kList,
    kBeginParts,
    kPutPart,
    kJoinParts
  };

  Kind kind = Kind::kHead;
  std::string bucket;
  std::string key;
  HttpFields query;
  HttpFields headers;
  /// What it sends: the first `length` bytes.
  const ReadableFile* body = nullptr;
  uint64_t length = 0;
  /// Where a `kGet` puts its bytes, in place of the response's `body`.
  std::span<char> into;
};

S3Request request_for(S3Request::Kind kind, const Path& path);

struct S3Response {
  int status = 0;      ///< 0 if there was no answer.
  HttpFields headers;  ///< Their names are in lower case.
  std::string body;
  uint64_t received = 0;
  std::string problem;  ///< Why it failed, without any secret. Empty after a success.
  std::string code;     ///< The store's name for the error.
  bool lacks_credentials = false;
  /// `kRefused` means that the cause lies in the user's settings, so that waiting does not help.
  enum class Outlook : uint8_t { kUnknown, kMayPass, kRefused };
  Outlook outlook = Outlook::kUnknown;
};

/// An upload above this size goes in parts.
inline constexpr uint64_t kS3PartBytes = uint64_t{8} << 20U;

/// Waits for the answer. Any thread may call it. It throws `Errand::Cancelled`.
S3Response send_to_s3(const S3Request& request);

}  // namespace cairn
