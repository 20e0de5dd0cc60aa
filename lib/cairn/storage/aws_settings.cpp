#include "cairn/storage/aws_settings.h"

#include <aws/common/string.h>
#include <aws/sdkutils/aws_profile.h>

#include <algorithm>
#include <memory>

#include "cairn/core/error.h"
#include "cairn/core/host.h"

namespace cairn {
namespace {

using AwsString = std::unique_ptr<aws_string, decltype(&aws_string_destroy)>;

using Profiles = std::unique_ptr<aws_profile_collection, decltype(&aws_profile_collection_release)>;

AwsString aws_text(const std::string& text) {
  return {aws_string_new_from_c_str(aws_default_allocator(), text.c_str()), aws_string_destroy};
}

/// It is null if there is no such file.
Profiles read_profiles(aws_profile_source_type type) {
  aws_allocator* allocator = aws_default_allocator();
  const AwsString path((type == AWS_PST_CONFIG ? aws_get_config_file_path
                                               : aws_get_credentials_file_path)(allocator, nullptr),
                       aws_string_destroy);
  return {path ? aws_profile_collection_new_from_file(allocator, path.get(), type) : nullptr,
          aws_profile_collection_release};
}

const aws_profile* find_section(const Profiles& profiles, aws_profile_section_type type,
                                const std::string& name) {
  return profiles ? aws_profile_collection_get_section(profiles.get(), type, aws_text(name).get())
                  : nullptr;
}

/// With `inner`, it returns that entry of the indented block under `key`.
std::optional<std::string> value_in(const aws_profile* section, const char* key,
                                    const char* inner = nullptr) {
  const aws_profile_property* property =
      section == nullptr ? nullptr : aws_profile_get_property(section, aws_text(key).get());
  if (property == nullptr) return std::nullopt;
  const aws_string* value =
      inner == nullptr ? aws_profile_property_get_value(property)
                       : aws_profile_property_get_sub_property(property, aws_text(inner).get());
  return value == nullptr ? std::nullopt : std::optional<std::string>(aws_string_c_str(value));
}

std::optional<std::string> first_of(std::initializer_list<std::optional<std::string>> values) {
  const auto* found =
      std::ranges::find_if(values, [](const auto& value) { return value.has_value(); });
  return found == values.end() ? std::nullopt : *found;
}

bool is_at_aws(const std::string& url) {
  const size_t start = url.find("//") + 2;
  const std::string host = url.substr(0, url.find_first_of("/:", start));
  return host.ends_with(".amazonaws.com") || host.ends_with(".amazonaws.com.cn") ||
         host.ends_with(".api.aws");
}

}  // namespace

AwsSettings read_aws_settings() {
  const auto variable = environment_variable;
  const Profiles config = read_profiles(AWS_PST_CONFIG);
  const Profiles merged(
      aws_profile_collection_new_from_merge(aws_default_allocator(), config.get(),
                                            read_profiles(AWS_PST_CREDENTIALS).get()),
      aws_profile_collection_release);
  const std::string name = variable("AWS_PROFILE").value_or("default");
  const aws_profile* profile = find_section(merged, AWS_PROFILE_SECTION_TYPE_PROFILE, name);
  if (profile == nullptr && name != "default") {
    refuse("AWS_PROFILE is ", in_quotes(name),
           ", but neither AWS's config file nor its credentials file has that profile");
  }
  const aws_profile* services = find_section(config, AWS_PROFILE_SECTION_TYPE_SERVICES,
                                             value_in(profile, "services").value_or(""));

  AwsSettings settings{
      .region = first_of({variable("AWS_REGION"), variable("AWS_DEFAULT_REGION"),
                          value_in(profile, "region")})
                    .value_or("us-east-1"),
      .endpoint =
          first_of({variable("AWS_ENDPOINT_URL_S3"), variable("AWS_ENDPOINT_URL"),
                    value_in(services, "s3", "endpoint_url"), value_in(profile, "endpoint_url")}),
      .ca_bundle = first_of({variable("AWS_CA_BUNDLE"), value_in(profile, "ca_bundle")}),
      .has_virtual_hosts = first_of({value_in(profile, "s3", "addressing_style"),
                                     value_in(profile, "s3.addressing_style")}) == "virtual"};
  if (!variable("AWS_ACCESS_KEY_ID")) {
    if (value_in(profile, "login_session")) settings.sign_in = AwsSettings::SignIn::kLogin;
    if (value_in(profile, "sso_account_id")) settings.sign_in = AwsSettings::SignIn::kSso;
  }
  // A machine's role is of no use to another store, and must not stand in for a source that fails.
  const bool has_source =
      first_of({value_in(profile, "credential_process"), value_in(profile, "role_arn"),
                variable("AWS_WEB_IDENTITY_TOKEN_FILE"),
                variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"),
                variable("AWS_CONTAINER_CREDENTIALS_FULL_URI")})
          .has_value();
  settings.may_ask_machine =
      !has_source && (!settings.endpoint || is_at_aws(*settings.endpoint)) &&
      lowercase(variable("AWS_EC2_METADATA_DISABLED").value_or("")) != "true";
  settings.fetches_credentials = has_source || settings.may_ask_machine;
  return settings;
}

}  // namespace cairn
