#include <algorithm>
#include <cmath>

#include "cairn/train/callback_list.h"

namespace cairn {
namespace {

/// It needs no state of its own, because the progress has the best score.
class EarlyStopping final : public Callback {
 public:
  explicit EarlyStopping(const Config& config)
      : patience_(config.train.patience.value()),
        first_epoch_(std::max(static_cast<double>(config.train.freeze_epochs),
                              std::ceil(config.schedule.warmup_epochs))),
        warmup_steps_(config.schedule.warmup_steps) {}

  std::optional<std::string> should_stop(const Progress& progress) const override {
    const std::optional<BestScore>& best = progress.best();
    // A score such as mAP stays at 0 while a young model learns.
    if (!best || best->value == 0 || !progress.at_epoch_end()) return std::nullopt;
    const int64_t warm =
        (warmup_steps_ + progress.steps_per_epoch() - 1) / progress.steps_per_epoch();
    const double since = std::max(static_cast<double>(std::max(best->epoch, warm)), first_epoch_);
    if (static_cast<double>(progress.epochs_done() - patience_) < since) return std::nullopt;
    return "train.patience";
  }

 private:
  int64_t patience_;
  double first_epoch_;  ///< The epochs before it do not count.
  int64_t warmup_steps_;
};

}  // namespace

std::unique_ptr<Callback> make_early_stopping(const Config& config) {
  if (!config.train.patience) return nullptr;
  return std::make_unique<EarlyStopping>(config);
}

}  // namespace cairn
