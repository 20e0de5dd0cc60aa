// The program for ThreadSanitizer. With PLANT_RACE set, it has a data race between the training
// thread and the thread that saves, which shows that the sanitizer would see one.
#include "cairn/program.h"

#include <atomic>
#include <cstdlib>
#include <thread>

#include "cairn/report/metric_sink.h"

namespace {

class RacingSink final : public cairn::MetricSink {
 public:
  void write(const cairn::Json& event) override {
    if (event.at("event") != "step" || event.at("step") != 2) return;
    wait_for(kSaving);
    ++unguarded_;
    stage_.store(kWrittenOnce, std::memory_order_relaxed);
    wait_for(kWrittenTwice);
  }

  void sync() override {
    if (stage_.load(std::memory_order_relaxed) != kNotBegun) return;
    stage_.store(kSaving, std::memory_order_relaxed);
    wait_for(kWrittenOnce);
    ++unguarded_;
    stage_.store(kWrittenTwice, std::memory_order_relaxed);
  }

 private:
  enum Stage : uint8_t { kNotBegun, kSaving, kWrittenOnce, kWrittenTwice };

  // The first save and the second step take turns, in a way that does not order their writes.
  // Neither does anything else in between, since the sanitizer forgets what lies far back.
  void wait_for(Stage stage) const {
    while (stage_.load(std::memory_order_relaxed) != stage) std::this_thread::yield();
  }

  int64_t unguarded_ = 0;
  std::atomic<Stage> stage_ = kNotBegun;
};

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): only for want of memory
int main(int argc, char** argv) {
  if (std::getenv("PLANT_RACE") != nullptr) {
    cairn::register_metric_sink([](const auto&) { return std::make_unique<RacingSink>(); });
  }
  return cairn::run_program(argc, argv);
}
