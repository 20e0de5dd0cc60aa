#pragma once

#include <aws/auth/credentials.h>
#include <aws/s3/s3_client.h>

#include <memory>
#include <mutex>

#include "cairn/core/error.h"
#include "cairn/core/stopwatch.h"
#include "cairn/storage/aws_settings.h"

namespace cairn {

inline aws_byte_cursor cursor_of(std::string_view text) {
  return aws_byte_cursor_from_array(text.data(), text.size());
}

inline std::string_view view_of(const aws_byte_cursor& cursor) {
  return {reinterpret_cast<const char*>(cursor.ptr), cursor.len};
}

template <class Made>
Made* made_by_aws(Made* made) {
  if (made == nullptr) fail("cannot set up S3: ", aws_error_str(aws_last_error()));
  return made;
}

/// The threads, connections and credentials of AWS's Common Runtime. They are never shut down,
/// since a process may exit while a transfer is under way. Any thread may call it.
class AwsRuntime {
 public:
  using Credentials = std::shared_ptr<aws_credentials_provider>;

  /// Where a bucket's requests go.
  struct Address {
    std::string scheme;
    std::string host;  ///< With the port, if there is one.
    std::string path;  ///< The key follows it.
  };

  /// Returns the process's own, which is made on the first call.
  static AwsRuntime& get();

  aws_s3_client* client() const { return client_; }
  const AwsSettings& settings() const { return settings_; }
  Address address_of(const std::string& bucket, const std::string& region) const;

  Credentials credentials(bool is_anonymous) const;
  /// Forgets the cached credentials, whose file may have been renewed.
  void renew_credentials();

 private:
  AwsRuntime();
  Credentials make_credentials() const;

  AwsSettings settings_;
  Address endpoint_;
  aws_client_bootstrap* network_ = nullptr;
  aws_tls_ctx* tls_ = nullptr;
  aws_s3_client* client_ = nullptr;
  Credentials anonymous_;
  mutable std::mutex mutex_;  ///< It guards the members below.
  Credentials credentials_;
  Stopwatch since_renewal_;
};

}  // namespace cairn
