#include "cairn/storage/aws_runtime.h"

#include <aws/common/uri.h>
#include <aws/http/connection.h>
#include <aws/http/proxy.h>
#include <aws/io/channel_bootstrap.h>
#include <aws/io/event_loop.h>
#include <aws/io/host_resolver.h>
#include <aws/io/retry_strategy.h>
#include <aws/io/tls_channel_handler.h>

#include <cstdlib>

#include "cairn/storage/s3_client.h"

namespace cairn {
namespace {

AwsRuntime::Address parse_endpoint(const std::string& url) {
  const aws_byte_cursor text = cursor_of(url);
  aws_uri uri{};
  if (!(url.starts_with("http://") || url.starts_with("https://")) ||
      url.find_first_of("@?") != std::string::npos ||
      aws_uri_init_parse(&uri, aws_default_allocator(), &text) != AWS_OP_SUCCESS) {
    refuse("AWS_ENDPOINT_URL, or the profile's endpoint_url, must have the form ",
           "https://HOST[:PORT] or http://HOST[:PORT]");
  }
  AwsRuntime::Address address{.scheme = std::string(view_of(uri.scheme)),
                              .host = std::string(view_of(uri.authority)),
                              .path = std::string(view_of(uri.path))};
  aws_uri_clean_up(&uri);
  if (!address.path.ends_with('/')) address.path += '/';
  return address;
}

aws_tls_ctx* trusting(const std::optional<std::string>& bundle) {
  aws_tls_ctx_options options{};
  aws_tls_ctx_options_init_default_client(&options, aws_default_allocator());
  if (bundle && aws_tls_ctx_options_override_default_trust_store_from_path(
                    &options, nullptr, bundle->c_str()) != AWS_OP_SUCCESS) {
    refuse("AWS_CA_BUNDLE: cannot read certificates from ", *bundle);
  }
  aws_tls_ctx* context = aws_tls_client_ctx_new(aws_default_allocator(), &options);
  aws_tls_ctx_options_clean_up(&options);
  return made_by_aws(context);
}

AwsRuntime::Credentials owned(aws_credentials_provider* provider) {
  return {made_by_aws(provider), aws_credentials_provider_release};
}

}  // namespace

AwsRuntime& AwsRuntime::get() {
  static AwsRuntime& runtime = *new AwsRuntime;
  return runtime;
}

AwsRuntime::AwsRuntime() {
  aws_allocator* allocator = aws_default_allocator();
  aws_s3_library_init(allocator);
  settings_ = read_aws_settings();
  if (settings_.endpoint) endpoint_ = parse_endpoint(*settings_.endpoint);
  // The default chain has no other switch.
  if (!settings_.may_ask_machine) setenv("AWS_EC2_METADATA_DISABLED", "true", /*overwrite=*/1);

  aws_event_loop_group* loops =
      made_by_aws(aws_event_loop_group_new_default(allocator, 2, nullptr));
  aws_host_resolver_default_options names{};
  names.max_entries = 8;
  names.el_group = loops;
  aws_client_bootstrap_options network{};
  network.event_loop_group = loops;
  network.host_resolver = made_by_aws(aws_host_resolver_new_default(allocator, &names));
  network_ = made_by_aws(aws_client_bootstrap_new(allocator, &network));
  tls_ = trusting(settings_.ca_bundle);
  anonymous_ = owned(aws_credentials_provider_new_anonymous(allocator, nullptr));
  credentials_ = make_credentials();
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): the next call fills it
  aws_signing_config_aws signing{};
  aws_s3_init_default_signing_config(&signing, cursor_of(settings_.region), anonymous_.get());

  // These retries take up to about ten seconds. Longer outages are for the caller to sit out.
  aws_exponential_backoff_retry_options retries{};
  retries.el_group = loops;
  retries.max_retries = 6;
  retries.backoff_scale_factor_ms = 150;
  aws_http_connection_monitoring_options stalls{};
  stalls.minimum_throughput_bytes_per_second = 1;
  stalls.allowable_throughput_failure_interval_seconds = 20;

  aws_s3_client_config config{};
  config.region = cursor_of(settings_.region);
  config.client_bootstrap = network_;
  config.signing_config = &signing;
  config.retry_strategy =
      made_by_aws(aws_retry_strategy_new_exponential_backoff(allocator, &retries));
  config.monitoring_options = &stalls;
  config.compute_content_md5 = AWS_MR_CONTENT_MD5_ENABLED;
  config.part_size = kS3PartBytes;
  config.max_active_connections_override = 20;
  const bool is_plain = endpoint_.scheme == "http";
  config.tls_mode = is_plain ? AWS_MR_TLS_DISABLED : AWS_MR_TLS_ENABLED;
  aws_tls_connection_options tls{};
  aws_tls_connection_options_init_from_ctx(&tls, tls_);
  if (!is_plain) config.tls_connection_options = &tls;
  client_ = made_by_aws(aws_s3_client_new(allocator, &config));
}

AwsRuntime::Credentials AwsRuntime::make_credentials() const {
  aws_allocator* allocator = aws_default_allocator();
  static constexpr proxy_env_var_settings kProxies{.env_var_type = AWS_HPEV_ENABLE,
                                                   .connection_type = AWS_HPCT_HTTP_LEGACY,
                                                   .tls_options = nullptr};
  const auto make = [this, allocator](auto options, auto constructor) {
    options.bootstrap = network_;
    options.tls_ctx = tls_;
    options.proxy_ev_settings = &kProxies;
    return owned(constructor(allocator, &options));
  };
  if (settings_.sign_in == AwsSettings::SignIn::kDefault) {
    return make(aws_credentials_provider_chain_default_options{},
                aws_credentials_provider_new_chain_default);
  }
  const Credentials source =
      settings_.sign_in == AwsSettings::SignIn::kSso
          ? make(aws_credentials_provider_sso_options{}, aws_credentials_provider_new_sso)
          : make(aws_credentials_provider_login_options{}, aws_credentials_provider_new_login);
  aws_credentials_provider_cached_options cache{};
  cache.source = source.get();
  cache.refresh_time_in_milliseconds = uint64_t{15} * 60 * 1000;
  return owned(aws_credentials_provider_new_cached(allocator, &cache));
}

AwsRuntime::Credentials AwsRuntime::credentials(bool is_anonymous) const {
  const std::scoped_lock lock(mutex_);
  return is_anonymous ? anonymous_ : credentials_;
}

void AwsRuntime::renew_credentials() {
  constexpr double kLeastSeconds = 2;
  const std::scoped_lock lock(mutex_);
  if (since_renewal_.seconds() < kLeastSeconds) return;
  credentials_ = make_credentials();
  since_renewal_.restart();
}

AwsRuntime::Address AwsRuntime::address_of(const std::string& bucket,
                                           const std::string& region) const {
  Address address = endpoint_;
  if (!settings_.endpoint) {
    address = {.scheme = "https",
               .host = cat("s3.", region, ".amazonaws.com", region.starts_with("cn-") ? ".cn" : ""),
               .path = "/"};
  }
  // A dot in the bucket's name would not match AWS's certificate.
  if (settings_.endpoint ? settings_.has_virtual_hosts : bucket.find('.') == std::string::npos) {
    address.host.insert(0, bucket + ".");
  } else {
    address.path += bucket + "/";
  }
  return address;
}

}  // namespace cairn
