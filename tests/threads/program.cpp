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
    if (event.at("event") != "step") return;
    while (event.at("step") == 2 && !is_saving_.load(std::memory_order_relaxed)) {
      std::this_thread::yield();
    }
    ++unguarded_;
    steps_.fetch_add(1, std::memory_order_relaxed);
  }

  // The first save and the second step wait for each other, in a way that does not order their
  // writes.
  void sync() override {
    is_saving_.store(true, std::memory_order_relaxed);
    while (steps_.load(std::memory_order_relaxed) < 2) std::this_thread::yield();
    ++unguarded_;
  }

 private:
  int unguarded_ = 0;
  std::atomic<int> steps_ = 0;
  std::atomic<bool> is_saving_ = false;
};

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): only for want of memory
int main(int argc, char** argv) {
  if (std::getenv("PLANT_RACE") != nullptr) {
    cairn::register_metric_sink([](const auto&) { return std::make_unique<RacingSink>(); });
  }
  return cairn::run_program(argc, argv);
}
