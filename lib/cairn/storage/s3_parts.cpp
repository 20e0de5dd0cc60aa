#include "cairn/storage/s3_parts.h"

#include <algorithm>
#include <future>
#include <list>
#include <pugixml.hpp>
#include <set>
#include <thread>

#include "cairn/core/temporary_files.h"
#include "cairn/launch/errand.h"
#include "cairn/launch/watchdog.h"
#include "cairn/storage/carrier.h"

namespace cairn {
namespace {

class OwnCarrier final : public Carrier {
 public:
  OwnCarrier() = default;
  OwnCarrier(const OwnCarrier&) = delete;
  OwnCarrier& operator=(const OwnCarrier&) = delete;
  ~OwnCarrier() override { errand_.cancel_after(0); }

  void start(const Part& part, std::shared_ptr<const ReadableFile> bytes) override {
    auto put = [this, part, bytes = std::move(bytes)] {
      S3Request request = request_for(S3Request::Kind::kPutPart, part.file);
      request.query = {{"partNumber", cat(part.number)}, {"uploadId", part.upload}};
      request.body = bytes.get();
      request.length = bytes->size();
      S3Response response;
      errand_.run([&] { response = send_to_s3(request); });
      if (!response.problem.empty()) fail(response.problem);
      return std::pair(part.number, response.headers["etag"]);
    };
    under_way_.push_back(std::async(std::launch::async, std::move(put)));
  }

  Report report() override {
    Report report{.arrived = {}, .problem = {}, .idle_s = errand_.idle_seconds()};
    for (auto& part : under_way_) {
      try {
        if (part.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
          report.arrived.push_back(part.get());
        }
      } catch (const std::exception& error) {
        report.problem = error.what();
      }
    }
    std::erase_if(under_way_, [](const auto& part) { return !part.valid(); });
    return report;
  }

  void call_off() override {
    errand_.cancel_after(0);
    under_way_.clear();
    errand_.renew();
  }

 private:
  Errand errand_;
  std::list<std::future<std::pair<int, std::string>>> under_way_;  ///< They use the errand.
};

class FileSlice final : public ReadableFile {
 public:
  FileSlice(const ReadableFile& whole, uint64_t begin, uint64_t bytes)
      : whole_(whole), begin_(begin), bytes_(bytes) {}

  uint64_t size() const override { return bytes_; }
  void read(uint64_t offset, std::span<char> into) const override {
    whole_.read(begin_ + offset, into);
  }

 private:
  const ReadableFile& whole_;
  uint64_t begin_;
  uint64_t bytes_;
};

/// Deals the parts of one upload to the carriers, as each has room for more.
class PartDealer {
 public:
  PartDealer(Part first, const S3Request& put, Carriers& others)
      : first_(std::move(first)),
        put_(put),
        others_(others),
        part_bytes_(std::max(kS3PartBytes, put.length / kMostParts + 1)),
        count_((put.length + part_bytes_ - 1) / part_bytes_) {
    for (size_t number = 1; number <= count_; ++number) waiting_.insert(static_cast<int>(number));
    loads_.push_back({.carrier = &own_, .parts = {}});
    for (Carrier* const other : others) loads_.push_back({.carrier = other, .parts = {}});
  }

  PartDealer(const PartDealer&) = delete;
  PartDealer& operator=(const PartDealer&) = delete;
  ~PartDealer() {
    for (const Load& load : loads_) {
      if (!load.parts.empty()) load.carrier->call_off();
    }
  }

  /// Returns the problem that this process has met, or nothing once all parts have arrived.
  std::string deliver() {
    while (etags_.size() < count_ && problem_.empty()) {
      if (Errand::current() != nullptr && Errand::current()->is_cancelled()) {
        throw Errand::Cancelled();
      }
      deal();
      std::this_thread::sleep_for(kTick);
      for (auto load = loads_.begin(); load != loads_.end();) {
        load = keeps_up(*load) ? std::next(load) : drop(load);
      }
    }
    return problem_;
  }

  /// By the parts' numbers.
  const std::map<int, std::string>& etags() const { return etags_; }

 private:
  struct Load {
    Carrier* carrier;
    std::map<int, Stopwatch> parts;
  };

  static constexpr uint64_t kMostParts = 10'000;
  static constexpr size_t kPartsAtOnce = 4;
  static constexpr std::chrono::milliseconds kTick{10};

  void deal() {
    while (!waiting_.empty()) {
      Load& load =
          *std::ranges::min_element(loads_, {}, [](const Load& one) { return one.parts.size(); });
      if (load.parts.size() == kPartsAtOnce) return;
      Part part = first_;
      part.number = waiting_.extract(waiting_.begin()).value();
      const uint64_t begin = static_cast<uint64_t>(part.number - 1) * part_bytes_;
      load.parts[part.number].restart();
      load.carrier->start(part, std::make_shared<FileSlice>(
                                    *put_.body, begin, std::min(part_bytes_, put_.length - begin)));
    }
  }

  bool keeps_up(Load& load) {
    if (load.parts.empty()) return true;
    const bool is_own = load.carrier == &own_;
    const Carrier::Report report = load.carrier->report();
    if (report.idle_s < 1) kick_watchdog();
    for (const auto& [number, etag] : report.arrived) {
      etags_[number] = etag;
      if (is_own) slowest_own_s_ = std::max(slowest_own_s_, load.parts.at(number).seconds());
      load.parts.erase(number);
    }
    if (is_own) problem_ = report.problem;
    const bool lags = loads_.front().parts.empty() && waiting_.empty() &&
                      std::ranges::any_of(load.parts, [this](const auto& part) {
                        return part.second.seconds() > 2 + 4 * slowest_own_s_;
                      });
    return is_own || (report.problem.empty() && !lags);
  }

  std::list<Load>::iterator drop(std::list<Load>::iterator load) {
    load->carrier->call_off();
    for (const auto& part : load->parts) waiting_.insert(part.first);
    std::erase(others_, load->carrier);
    return loads_.erase(load);
  }

  Part first_;
  const S3Request& put_;
  Carriers& others_;
  uint64_t part_bytes_;
  size_t count_;
  OwnCarrier own_;
  std::list<Load> loads_;  ///< This process's own comes first.
  std::set<int> waiting_;
  std::map<int, std::string> etags_;
  double slowest_own_s_ = 0;
  std::string problem_;
};

std::string list_of_parts(const std::map<int, std::string>& etags) {
  pugi::xml_document document;
  pugi::xml_node list = document.append_child("CompleteMultipartUpload");
  for (const auto& [number, etag] : etags) {
    pugi::xml_node part = list.append_child("Part");
    part.append_child("PartNumber").text() = number;
    part.append_child("ETag").text() = etag.c_str();
  }
  std::ostringstream text;
  document.save(text, "", pugi::format_raw);
  return text.str();
}

/// Returns a field of a successful answer, which becomes a failure if it has none.
std::string field_of(S3Response& response, const char* name) {
  pugi::xml_document document;
  document.load_string(response.body.c_str());
  std::string value = document.document_element().child_value(name);
  if (value.empty() && response.problem.empty()) {
    response.problem = cat("the store's answer has no ", name);
    response.outlook = S3Response::Outlook::kMayPass;
  }
  return value;
}

}  // namespace

std::unique_ptr<Carrier> make_own_carrier() {
  return std::make_unique<OwnCarrier>();
}

S3Response put_through(const Path& file, const S3Request& put, Carriers& carriers) {
  if (carriers.empty() || put.length <= 2 * kS3PartBytes) return send_to_s3(put);
  // The conditions are for the end of the upload, and the other headers for its beginning.
  S3Request begin = request_for(S3Request::Kind::kBeginParts, file);
  S3Request join = request_for(S3Request::Kind::kJoinParts, file);
  for (const auto& header : put.headers) {
    (header.first.starts_with("If-") ? join : begin).headers.insert(header);
  }
  begin.query = {{"uploads", ""}};
  begin.headers["Content-Length"] = "0";
  S3Response response = send_to_s3(begin);
  const std::string upload = field_of(response, "UploadId");
  if (!response.problem.empty()) return response;

  PartDealer dealer({.file = file, .upload = upload}, put, carriers);
  response = {};
  response.problem = dealer.deliver();
  response.outlook = S3Response::Outlook::kMayPass;
  join.query = {{"uploadId", upload}};
  if (response.problem.empty()) {
    Spool list;
    list.append(list_of_parts(dealer.etags()));
    join.body = &list;
    join.length = list.size();
    response = send_to_s3(join);
    response.headers["etag"] = field_of(response, "ETag");
  }
  if (!response.problem.empty()) {
    S3Request abort = request_for(S3Request::Kind::kDelete, file);
    abort.query = join.query;
    send_to_s3(abort);
  }
  return response;
}

}  // namespace cairn
