#include "cairn/storage/s3_client.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <set>
#include <thread>

#include "cairn/core/host.h"
#include "cairn/launch/errand.h"
#include "cairn/launch/failure_report.h"
#include "cairn/storage/aws_runtime.h"
#include "cairn/storage/s3_exchange.h"

namespace cairn {
namespace {

/// What this process has learnt of each bucket.
class Routes {
 public:
  S3Route of(const std::string& bucket) {
    const std::scoped_lock lock(mutex_);
    return routes_.try_emplace(bucket, S3Route{.region = AwsRuntime::get().settings().region})
        .first->second;
  }
  void learn(const std::string& bucket, const S3Route& route) {
    const std::scoped_lock lock(mutex_);
    routes_[bucket] = route;
  }

 private:
  std::mutex mutex_;
  std::map<std::string, S3Route> routes_;
};

bool is_denial(const S3Response& response) {
  return response.status == 401 || response.status == 403;
}

/// Signs for the bucket's own region, and goes unsigned if there have never been any credentials.
S3Response send_by_route(const S3Request& request) {
  static Routes& routes = *new Routes;
  static std::atomic<bool> has_signed = false;
  S3Route route = routes.of(request.bucket);
  const auto send = [&] {
    S3Response response = exchange_with_s3(request, route);
    const std::string region = response.headers["x-amz-bucket-region"];
    const bool is_name =
        !region.empty() &&
        region.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == std::string::npos;
    if ((response.status / 100 != 3 && response.status != 400) || !is_name ||
        region == route.region) {
      return response;
    }
    route.region = region;
    return exchange_with_s3(request, route);
  };
  S3Response response = send();
  if (response.lacks_credentials && !has_signed) {
    route.is_anonymous = true;
    response = send();
  }
  if (route.is_anonymous && is_denial(response)) {
    response.lacks_credentials = true;
    route.is_anonymous = false;  // They may have come by the next time.
  } else if (!route.is_anonymous && response.status != 0) {
    has_signed = true;
  }
  routes.learn(request.bucket, route);
  return response;
}

/// Adds the remedy, and says whether the problem may pass.
void judge(S3Response& response) {
  using enum S3Response::Outlook;
  AwsRuntime& runtime = AwsRuntime::get();
  // Settings that have served this job are not to blame.
  const auto unless_proven =
      has_begun_training() ||
              environment_variable("TORCHELASTIC_RESTART_COUNT").value_or("0") != "0"
          ? kMayPass
          : kRefused;
  const auto conclude = [&response](S3Response::Outlook outlook, const std::string& remedy) {
    response.outlook = outlook;
    response.problem += remedy;
  };
  if (response.lacks_credentials) {
    const AwsSettings& settings = runtime.settings();
    response.problem = "there are no AWS credentials; ";
    conclude(settings.fetches_credentials ? kMayPass : unless_proven,
             settings.sign_in == AwsSettings::SignIn::kDefault
                 ? "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
                 : cat("run `aws ", settings.sign_in == AwsSettings::SignIn::kSso ? "sso " : "",
                       "login`"));
  } else if (response.code == "ExpiredToken" || response.code == "TokenRefreshRequired") {
    runtime.renew_credentials();
    conclude(kMayPass, "; the credentials have expired, so renew them");
  } else if (response.code == "RequestTimeTooSkewed") {
    conclude(kMayPass, "; this machine's clock is wrong");
  } else if (response.status == 301 || response.code == "AuthorizationHeaderMalformed") {
    conclude(kRefused, "; set AWS_REGION to the bucket's region");
  } else if (is_denial(response) || response.code == "InvalidToken") {
    conclude(
        unless_proven,
        "; the credentials must be valid, and allow listing, reading, writing and deleting there");
  } else if (response.code == "NoSuchBucket" || response.code == "InvalidBucketName") {
    conclude(kRefused, "");
  } else if (response.status < 300 || response.status >= 500 || response.status == 408 ||
             response.status == 429) {
    conclude(kMayPass, "");
  }
}

}  // namespace

S3Request request_for(S3Request::Kind kind, const Path& path) {
  const std::string rest = absolute_path(path).string().substr(std::string_view("s3://").size());
  const size_t slash = std::min(rest.find('/'), rest.size());
  S3Request request;
  request.kind = kind;
  request.bucket = rest.substr(0, slash);
  request.key = rest.substr(std::min(slash + 1, rest.size()));
  return request;
}

S3Response send_to_s3(const S3Request& request) {
  // The library tries again after 500 and 503, but not after these.
  static const std::set kBusy{408, 409, 429, 502, 504};
  constexpr double kPatienceSeconds = 10;
  const Stopwatch trying;
  while (true) {
    if (Errand::current() != nullptr && Errand::current()->is_cancelled()) {
      throw Errand::Cancelled();
    }
    S3Response response = send_by_route(request);
    if (response.problem.empty()) return response;
    if (!kBusy.contains(response.status) || trying.seconds() > kPatienceSeconds) {
      judge(response);
      return response;
    }
    std::this_thread::sleep_for(
        std::chrono::duration<double>(std::clamp(trying.seconds() / 3, 0.1, 1.0)));
  }
}

}  // namespace cairn
