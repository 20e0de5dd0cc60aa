#include "cairn/train/output/upload_relay.h"

#include <mutex>

#include "cairn/core/temporary_files.h"
#include "cairn/launch/errand.h"

namespace cairn {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Carrier::Report, arrived, problem, idle_s)

namespace {

/// Far above those of saves.
constexpr int kRelayTag = 1 << 30;

/// More would add little but connections and polling.
constexpr int kMostCarriers = 16;

// What rank 0 says. An empty message ends the service.
constexpr std::string_view kStart = "start";
constexpr std::string_view kReport = "report";
constexpr std::string_view kCallOff = "call off";

/// Returns the problem that has kept the part from starting, if any.
std::string take_part(const Line& leader, Carrier& carrier) {
  const Part part{
      .file = leader.receive(), .upload = leader.receive(), .number = std::stoi(leader.receive())};
  const std::string bytes = leader.receive();
  try {
    auto spool = std::make_shared<Spool>();
    spool->append(bytes);
    carrier.start(part, std::move(spool));
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

void serve_uploads(const Line& leader) {
  const std::unique_ptr<Carrier> carrier = make_own_carrier();
  std::string problem;
  for (std::string word = leader.receive(); !word.empty(); word = leader.receive()) {
    if (word == kStart) problem += take_part(leader, *carrier);
    if (word == kCallOff) {
      carrier->call_off();
      problem.clear();
    }
    if (word != kReport) continue;
    Carrier::Report report = carrier->report();
    report.problem += problem;
    leader.send(json_text(nlohmann::json(report)));
  }
}

}  // namespace

class UploadRelay::RemoteCarrier final : public Carrier {
 public:
  explicit RemoteCarrier(Line line) : line_(std::move(line)) {}

  void start(const Part& part, std::shared_ptr<const ReadableFile> bytes) override {
    talk([&] {
      const std::string whole = read_start(*bytes, bytes->size());
      line_.send(kStart);
      for (const std::string& text : {part.file.native(), part.upload, cat(part.number)}) {
        line_.send(text);
      }
      line_.send(whole);
    });
  }

  Report report() override {
    Report report{.arrived = {}, .problem = "the rank is gone"};
    talk([&] {
      line_.send(kReport);
      nlohmann::json::parse(line_.receive()).get_to(report);
    });
    return report;
  }

  void call_off() override {
    talk([this] { line_.send(kCallOff); });
  }

  void dismiss() {
    talk([this] {
      has_ended_ = true;
      line_.send("");
    });
  }

 private:
  void talk(const std::function<void()>& exchange) {
    const std::scoped_lock lock(mutex_);
    try {
      if (!has_ended_) exchange();
    } catch (const LostContact&) {
      has_ended_ = true;
    }
  }

  std::mutex mutex_;
  Line line_;
  bool has_ended_ = false;
};

UploadRelay::UploadRelay(const ProcessGroup& group) {
  // They are spread over the ranks, and so over the machines.
  const int apart = (group.size() + kMostCarriers - 1) / kMostCarriers;
  for (int rank = apart; group.is_leader() && rank < group.size(); rank += apart) {
    carriers_.push_back(
        std::make_unique<RemoteCarrier>(group.line({.rank = rank, .tag = kRelayTag})));
  }
  if (group.is_leader() || group.rank() % apart != 0) return;
  server_ = std::thread([leader = group.line({.rank = 0, .tag = kRelayTag})] {
    try {
      Errand().run([&leader] { serve_uploads(leader); });
    } catch (const LostContact&) {
      return;  // The next collective reports it.
    }
  });
}

UploadRelay::~UploadRelay() {
  if (server_.joinable()) server_.detach();
}

Carriers UploadRelay::carriers() {
  Carriers all;
  for (const auto& carrier : carriers_) all.push_back(carrier.get());
  return all;
}

void UploadRelay::end() {
  for (const auto& carrier : carriers_) carrier->dismiss();
  const WaitingForPeers waiting;
  if (server_.joinable()) server_.join();
}

}  // namespace cairn
