#include "cairn/train/output/reporter.h"

#include "cairn/core/log.h"
#include "cairn/train/output/prepare_folder.h"

namespace cairn {

void Reporter::write_file(const Path& name, std::string bytes, const char* consequence) {
  auto write = [&files = output_.files(), &folder = output_.folder(), name,
                bytes = std::move(bytes)] {
    const Path path = folder.root() / name;
    folder.claim().require();
    make_lasting_folders(files, path.parent_path());
    replace_file(files, path, bytes);
  };
  output_.store().write_extra(
      [write = std::move(write), consequence] { warn_if_it_fails(write, consequence); });
}

void Reporter::write_memory(MemoryTracker& tracker) {
  Json own = {{"events", tracker.take_events()}};
  // Only after training: a resume at an epoch's end has not yet allocated what a first step does.
  if (progress_.at_epoch_end() && own["events"].front()["phase"] == phase_name(Phase::kTrain)) {
    if (const auto growth = tracker.check_growth()) own["growth"] = *growth;
  }
  const std::vector<Json> reports = group_.gather(own);
  for (size_t rank = 0; group_.is_leader() && rank < reports.size(); ++rank) {
    for (const Json& fields : reports[rank].at("events")) {
      Json event = {{"event", "memory"},
                    {"step", progress_.step()},
                    {"epoch", progress_.epoch()},
                    {"rank", rank}};
      event.update(fields);
      output_.events().write(event);
    }
    if (reports[rank].contains("growth")) {
      log::warn("rank ", rank, ": ", reports[rank].at("growth").get<std::string>());
    }
  }
}

void Reporter::write_bad_images(const std::set<std::string>& problems) {
  for (const std::string& problem : problems) {
    if (!bad_images_.insert(problem).second) continue;
    log::warn(problem, "; skipping it (", counted(std::ssize(bad_images_), "bad image"),
              " since this start)");
    output_.events().write(
        {{"event", "bad_image"}, {"step", progress_.step()}, {"error", problem}});
  }
}

void Reporter::write_trace(const std::string& json) {
  group_.on_leader([&] {
    log::info("profile: ", output_.folder().root() / kTraceName,
              ", for Perfetto or chrome://tracing");
    write_file(kTraceName, json, "there is no profile");
  });
}

void Reporter::write_picture(const std::optional<Image>& picture) {
  group_.on_leader([&] {
    if (!picture) return;
    const Path name = output_.folder().checkpoint_path(progress_.step()).filename();
    const std::string png = encode_png(*picture);
    output_.events().write_picture("examples", png);
    write_file(Path(kValidationName) / cat(name, ".png"), png, "this validation has no picture");
  });
}

void Reporter::write_details(Json details, const MistakeGallery& mistakes, bool is_best) {
  details["step"] = progress_.step();
  details["mistakes"] = mistakes.to_json();
  const std::string text = json_text(details);
  const char* const consequence = "a report will lack this validation's details";
  write_file(kLatestDetailsName, text, consequence);
  if (is_best) write_file(kBestDetailsName, text, consequence);
  output_.events().note_best();
  if (!mistakes.empty()) output_.events().write_picture("mistakes", encode_png(mistakes.grid()));
}

}  // namespace cairn
