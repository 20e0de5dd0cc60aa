#include "cairn/report/mlflow.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <set>
#include <thread>

#include "cairn/config/key.h"
#include "cairn/core/host.h"
#include "cairn/core/log.h"
#include "cairn/hub/http.h"
#include "cairn/launch/errand.h"
#include "cairn/launch/stop_signal.h"
#include "cairn/report/metrics_log.h"

namespace cairn {
namespace {

int64_t unix_milliseconds() {
  using std::chrono::milliseconds;
  return std::chrono::floor<milliseconds>(std::chrono::system_clock::now().time_since_epoch())
      .count();
}

/// The numbers of a `step` or an `eval` event.
struct MlflowPoint {
  explicit MlflowPoint(const Json& event)
      : is_step(event.at("event") == "step"), step(event.at("step").get<int64_t>()) {
    for (const auto& [name, value] : event.items()) {
      if (value.is_number_float() && std::isfinite(value.get<double>())) {
        std::string key = (is_step ? "train/" : "val/") + name;
        // The server refuses a whole batch for one such name.
        std::ranges::replace_if(
            key,
            [](unsigned char one) {
              return one < 0x80 && std::isalnum(one) == 0 && one != '-' && one != '/';
            },
            '_');
        values.emplace_back(std::move(key), value.get<double>());
      }
    }
  }

  /// The tags in which the server's run keeps the last step of each kind that it has been sent.
  static constexpr const char* kStepTag = "cairn.sent_step";
  static constexpr const char* kEvalTag = "cairn.sent_eval";

  bool is_step;
  int64_t step;
  int64_t time = unix_milliseconds();
  std::vector<std::pair<std::string, double>> values;
};

Json key_value(std::string_view key, std::string_view value) {
  return {{"key", key}, {"value", value}};
}

/// Returns the value under `key` in one of MLflow's lists of keys and values, or "".
std::string value_in(const Json& run, const char* list, const std::string& key) {
  for (const Json& pair : run.at("data").value(list, Json::array())) {
    if (pair.value("key", "") == key) return pair.value("value", "");
  }
  return "";
}

constexpr size_t kMaxMetrics = 900;

class MlflowSink final : public MetricSink {
 public:
  MlflowSink(SinkContext context, std::string server)
      : context_(std::move(context)),
        server_(std::move(server)),
        thread_([this](const std::stop_token& stop) {
          const std::stop_callback cancel(stop, [this] { errand_.cancel_after(0); });
          errand_.run([&] { work(stop); });
        }) {}

  void write(const Json& event) override {
    // Beyond this, the later steps wait for the next start.
    constexpr size_t kMaxWaiting = 200'000;
    if (event.at("event") != "step" && event.at("event") != "eval") return;
    const std::scoped_lock lock(mutex_);
    has_dropped_ = has_dropped_ || waiting_.size() >= kMaxWaiting;
    if (!has_dropped_) waiting_.emplace_back(event);
  }

  void end(const std::string& state) override {
    constexpr double kPatienceSeconds = 5;
    std::unique_lock lock(mutex_);
    last_state_ = state;
    changed_.notify_all();
    // It waits for as long as batches arrive, unless the run was told to stop.
    for (int64_t seen = -1; seen != batches_ && !is_done_ && !is_down_;) {
      seen = batches_;
      changed_.wait_for(lock, std::chrono::duration<double>(seconds_to_spare(kPatienceSeconds)),
                        [this] { return is_done_ || is_down_; });
      if (stop_requested() || state == "failed") break;
    }
    if ((!is_done_ || has_dropped_) && !is_refused_) {
      log::warn(
          "MLflow lacks the last steps; `cairn train --resume` sends them, even after the end");
    }
  }

 private:
  /// Without a body it is a GET, which gives null for what does not exist.
  Json call(const std::string& method, const Json& body, const std::stop_token& stop) const {
    const auto workspace = environment_variable("MLFLOW_WORKSPACE");
    const auto user = environment_variable("MLFLOW_TRACKING_USERNAME");
    const HttpRequest request{
        .url = cat(server_, "/api/2.0/mlflow/", method),
        .token = environment_variable("MLFLOW_TRACKING_TOKEN").value_or(""),
        .login =
            user ? cat(*user, ":", environment_variable("MLFLOW_TRACKING_PASSWORD").value_or(""))
                 : "",
        .headers = workspace ? std::vector{"X-MLFLOW-WORKSPACE: " + *workspace}
                             : std::vector<std::string>(),
        .ca_bundle = environment_variable("MLFLOW_TRACKING_SERVER_CERT_PATH").value_or(""),
        .client_certificate = environment_variable("MLFLOW_TRACKING_CLIENT_CERT_PATH").value_or(""),
        .verifies_server = !std::set<std::string>{"true", "1"}.contains(
            lowercase(environment_variable("MLFLOW_TRACKING_INSECURE_TLS").value_or(""))),
        .should_abort = [&stop] { return stop.stop_requested(); }};
    std::string text;
    const long status = http_call(request, body.is_null() ? "" : json_text(body), text).status;
    if (body.is_null() && status != 200) return nullptr;
    Json answer = parse_json(text);
    if (status != 200 || !answer.is_object()) {
      fail(method, " gave ", status, " ", text.substr(0, 300));
    }
    return answer;
  }

  std::string find_experiment(const std::stop_token& stop) const {
    const std::string name = context_.config.log.mlflow_experiment.value();
    const Json found =
        call("experiments/get-by-name?experiment_name=" + escape_for_url(name), nullptr, stop);
    if (found.contains("experiment")) {
      if (found.at("experiment").value("lifecycle_stage", "") == "deleted") {
        refuse("the experiment ", in_quotes(name),
               " is deleted; restore it, or choose another log.mlflow_experiment");
      }
      return found.at("experiment").at("experiment_id");
    }
    return call("experiments/create", {{"name", name}}, stop).at("experiment_id");
  }

  /// Returns the server's run that has this run's id as a tag, which it makes if need be.
  Json find_run(const std::stop_token& stop) const {
    const std::string experiment = find_experiment(stop);
    const Json found = call("runs/search",
                            {{"experiment_ids", Json::array({experiment})},
                             {"filter", cat("tags.`cairn.id` = '", context_.run_id, "'")}},
                            stop)
                           .value("runs", Json::array());
    if (!found.empty()) return found.front();
    return call("runs/create",
                {{"experiment_id", experiment},
                 {"run_name", context_.folder.filename().string()},
                 {"start_time", unix_milliseconds()},
                 {"tags", Json::array({key_value("cairn.id", context_.run_id)})}},
                stop)
        .at("run");
  }

  /// A parameter cannot change on the server, so a later value becomes a tag.
  void send_config(const Json& run, const std::stop_token& stop) const {
    constexpr size_t kPerRequest = 90;
    constexpr size_t kMaxLength = 500;
    Config config = context_.config;
    const std::vector<Key> keys = bind_keys(config);
    for (size_t first = 0; first < keys.size(); first += kPerRequest) {
      Json batch = {{"run_id", run.at("info").at("run_id")}};
      for (size_t i = first; i < std::min(first + kPerRequest, keys.size()); ++i) {
        const Json value = keys[i].get();
        const std::string text =
            (value.is_string() ? value.get<std::string>() : json_text(value)).substr(0, kMaxLength);
        const std::string sent = value_in(run, "params", keys[i].name);
        if (sent.empty()) {
          batch["params"].push_back(key_value(keys[i].name, text));
        } else if (sent != text) {
          batch["tags"].push_back(key_value("changed." + keys[i].name, text));
        }
      }
      if (batch.size() > 1) call("runs/log-batch", batch, stop);
    }
  }

  void connect(const std::stop_token& stop) {
    const Json run = find_run(stop);
    send_config(run, stop);
    const auto id = run.at("info").at("run_id").get<std::string>();
    call("runs/update", {{"run_id", id}, {"status", "RUNNING"}}, stop);
    // What earlier starts could not send is in the run's own log, which may be long.
    const auto sent = [&run](const char* tag) {
      return parse_integer(value_in(run, "tags", tag)).value_or(0);
    };
    const std::array sent_before{sent(MlflowPoint::kEvalTag), sent(MlflowPoint::kStepTag)};
    std::deque<MlflowPoint> missed;
    // A validation goes out with its step, unless a start has ended between the two.
    if (sent_before[1] < context_.step || run.at("info").value("status", "") == "RUNNING") {
      for_each_event(context_.files, context_.folder / kMetricsName, [&](const Json& event) {
        if (event.at("event") != "step" && event.at("event") != "eval") return;
        const MlflowPoint point(event);
        const int64_t last =
            context_.step - (!point.is_step && context_.repeats_validation ? 1 : 0);
        if (point.step <= last && point.step > sent_before.at(point.is_step ? 1 : 0)) {
          missed.push_back(point);
        }
        if (missed.size() >= kMaxMetrics) send_some(id, missed, stop);
      });
    }
    while (send_some(id, missed, stop)) {
    }
    id_ = id;
  }

  /// Sends and removes the first points. Returns whether there were any.
  bool send_some(const std::string& id, std::deque<MlflowPoint>& points,
                 const std::stop_token& stop) {
    Json batch = {{"run_id", id}, {"metrics", Json::array()}};
    std::map<std::string, int64_t> reached;
    size_t count = 0;
    for (const std::scoped_lock lock(mutex_);
         count < points.size() && (batch["metrics"].size() < kMaxMetrics || !points[count].is_step);
         ++count) {
      const MlflowPoint& point = points[count];
      reached[point.is_step ? MlflowPoint::kStepTag : MlflowPoint::kEvalTag] = point.step;
      for (const auto& [key, value] : point.values) {
        batch["metrics"].push_back(
            {{"key", key}, {"value", value}, {"timestamp", point.time}, {"step", point.step}});
      }
    }
    if (count == 0) return false;
    for (const auto& [tag, step] : reached) batch["tags"].push_back(key_value(tag, cat(step)));
    call("runs/log-batch", batch, stop);
    const std::scoped_lock lock(mutex_);
    points.erase(points.begin(), points.begin() + static_cast<ptrdiff_t>(count));
    ++batches_;
    return true;
  }

  /// Sends all that is waiting, and then the run's last state if it has one.
  void catch_up(const std::string& state, const std::stop_token& stop) {
    static const std::map<std::string, std::string> kStates{
        {"finished", "FINISHED"}, {"stopped", "KILLED"}, {"failed", "FAILED"}};
    if (id_.empty()) connect(stop);
    while (send_some(id_, waiting_, stop)) {
    }
    if (state.empty()) return;
    call("runs/update",
         {{"run_id", id_}, {"status", kStates.at(state)}, {"end_time", unix_milliseconds()}}, stop);
  }

  void work(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (!stop.stop_requested()) {
      const std::string state = last_state_;
      lock.unlock();
      std::string problem;
      std::string refusal;
      try {
        refusal = refusal_of([&] { catch_up(state, stop); });
      } catch (const std::exception& error) {
        problem = error.what();
      }
      lock.lock();
      if (!refusal.empty()) {
        log::warn("nothing is logged to MLflow, because ", refusal);
        is_refused_ = is_down_ = has_dropped_ = true;
        changed_.notify_all();
        return;
      }
      if (!problem.empty() && !is_down_ && !stop.stop_requested()) {
        log::warn("cannot log to MLflow: ", problem,
                  "; training goes on, and the steps are sent later");
      }
      is_down_ = !problem.empty();
      is_done_ = !state.empty() && !is_down_;
      changed_.notify_all();
      if (!state.empty()) return;
      changed_.wait_for(lock, stop, std::chrono::seconds(is_down_ ? 5 : 2),
                        [this] { return !last_state_.empty(); });
    }
  }

  SinkContext context_;
  std::string server_;
  std::string id_;  ///< The server's, once it is known.
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<MlflowPoint> waiting_;
  std::string last_state_;
  bool has_dropped_ = false;
  bool is_down_ = false;
  bool is_done_ = false;
  bool is_refused_ = false;
  int64_t batches_ = 0;
  Errand errand_;
  std::jthread thread_;
};

}  // namespace

std::unique_ptr<MetricSink> make_mlflow_sink(const SinkContext& context) {
  if (!context.config.log.mlflow_experiment) return nullptr;
  std::string server = environment_variable("MLFLOW_TRACKING_URI").value_or("");
  if (!server.starts_with("http://") && !server.starts_with("https://")) {
    log::warn("nothing is logged to MLflow, because MLFLOW_TRACKING_URI is not the http:// or ",
              "https:// address of a server");
    return nullptr;
  }
  if (server.ends_with('/')) server.pop_back();
  return std::make_unique<MlflowSink>(context, server);
}

}  // namespace cairn
