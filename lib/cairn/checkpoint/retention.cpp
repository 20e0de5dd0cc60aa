// Which of a run's checkpoints stay, and the link to the best.
#include <algorithm>
#include <ranges>

#include "cairn/checkpoint/run_folder.h"
#include "cairn/core/log.h"

namespace cairn {

void RunFolder::retain(int64_t keep, std::optional<int64_t> best) {
  claim_.require();
  const Path link = root_ / kBestName;
  // A copy that followed links leaves a real folder here, which may be the user's only one.
  if (files_.is_folder(link) && !linked_best()) {
    log::warn(link, " is not a link, so it does not follow the best checkpoint");
  } else if (best && files_.exists(checkpoint_path(*best))) {
    link_best(checkpoint_path(*best));
  } else if (const auto earlier = linked_best(); best && earlier) {
    best = step_of_name(earlier->filename());
  } else {
    files_.remove(link);
  }

  remove_unfinished();
  remove_old(keep, best);
}

void RunFolder::remove_old(int64_t keep, std::optional<int64_t> best) {
  const std::vector<int64_t> all = steps();
  if (std::ssize(all) <= keep) return;
  std::vector<int64_t> old;
  int64_t trusted = 0;
  // More would cost a request for each checkpoint that is kept.
  const int64_t wanted = std::min<int64_t>(keep, 3);
  for (int64_t place = 0; const int64_t step : std::views::reverse(all)) {
    bool stays = place++ < keep || step == best;
    if (trusted < wanted) {
      const auto checkpoint = peek(checkpoint_path(step));
      const bool is_trusted = !checkpoint || checkpoint->manifest.is_trusted();
      trusted += is_trusted ? 1 : 0;
      stays = stays || is_trusted;
    }
    if (!stays) old.push_back(step);
  }
  if (old.empty()) return;
  // What was just written may not be what the disk now holds. A bucket has checked each upload.
  const int64_t intact = newest_intact(is_bucket_path(root_) ? kManifestName : "").value().step();
  for (const int64_t step : std::views::reverse(old)) {
    if (step != intact) discard(step);
  }
}

std::optional<Path> RunFolder::linked_best() const {
  if (files_.is_file(root_ / kBestName)) return best_by_text(files_, root_);
  if (!files_.is_folder(root_ / kBestName)) return std::nullopt;
  const Path target = files_.resolve(root_ / kBestName);
  return target == files_.resolve(root_) / kBestName ? std::nullopt : std::optional(target);
}

void RunFolder::link_best(const Path& target) {
  const Path partial = root_ / cat(kPartialPrefix, "best");
  const Path relative = target.parent_path().filename() / target.filename();
  try {
    if (!storage_.has_links) {
      if (linked_best() != target) replace_file(files_, root_ / kBestName, cat(relative, "\n"));
      return;
    }
    files_.remove(partial);
    files_.make_link(relative, partial);
    files_.rename(partial, root_ / kBestName);
  } catch (const Error& error) {
    log::warn(error.what(), "; Cairn's commands take ", root_ / kBestName, " without the link too");
  }
}

}  // namespace cairn
