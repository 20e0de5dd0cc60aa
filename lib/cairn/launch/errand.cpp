#include "cairn/launch/errand.h"

#include <memory>
#include <utility>

namespace cairn {
namespace {

thread_local Errand* current_errand = nullptr;

}  // namespace

void Errand::run(const std::function<void()>& work) {
  const auto restore = [outer = std::exchange(current_errand, this)](Errand* /*own*/) {
    current_errand = outer;
  };
  const std::unique_ptr<Errand, decltype(restore)> scope(this, restore);
  note_progress();
  work();
}

Errand* Errand::current() {
  return current_errand;
}

}  // namespace cairn
