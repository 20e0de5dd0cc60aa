#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace cairn {

/// Where the buckets are, by AWS's variables and then by the profile in its two files.
struct AwsSettings {
  std::string region;
  std::optional<std::string> endpoint;  ///< Nothing for AWS itself.
  std::optional<std::string> ca_bundle;
  /// Whether that endpoint takes the bucket in the host's name.
  bool has_virtual_hosts = false;

  /// How the profile signs in, where the library's default chain does not know that way.
  enum class SignIn : uint8_t { kDefault, kSso, kLogin };
  SignIn sign_in = SignIn::kDefault;
  /// Whether the machine's metadata service may be asked for its role.
  bool may_ask_machine = false;
  /// Whether the credentials come from a service or a program, which may fail for a moment.
  bool fetches_credentials = false;
};

/// AWS's libraries must have been initialised. It refuses an `AWS_PROFILE` that does not exist.
AwsSettings read_aws_settings();

}  // namespace cairn
