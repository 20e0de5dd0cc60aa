#include "cairn/dist/group.h"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <tuple>

#include "cairn/device/device.h"
#include "cairn/device/select.h"
#include "cairn/device/tensors.h"
#include "cairn/dist/backends.h"

namespace cairn {
namespace {

/// The config, and so `dist.timeout_s`, is known only after joining.
constexpr std::chrono::minutes kJoinTimeout{15};

template <class Call>
auto talking_to_peers(int rank, const Call& call) {
  try {
    return call();
  } catch (const Error&) {
    throw;
  } catch (const std::exception&) {
    throw PeerError(ExitCode::kFailed, cat("rank ", rank, " lost contact with the other ranks: ",
                                           describe_failure(std::current_exception()).message));
  }
}

at::Tensor text_to_tensor(const std::string& text, int64_t length) {
  at::Tensor tensor = at::zeros({length}, at::kByte);
  std::ranges::copy(text, bytes_of(tensor).begin());
  return tensor;
}

}  // namespace

struct Group::Connections {
  const BackendPtr& backend_for(const at::Tensor& tensor) const {
    return tensor.is_cuda() && nccl ? nccl : gloo;
  }

  StorePtr store;
  BackendPtr gloo;
  BackendPtr nccl;
};

Group::Group(Placement place) : place_(std::move(place)) {
  if (!place_.launched) return;
  connections_ = std::make_unique<Connections>();
  try {
    connections_->store = join_store(place_, kJoinTimeout);
    connections_->gloo = join_gloo(connections_->store, place_, kJoinTimeout);
  } catch (...) {
    const Failure failure = describe_failure(std::current_exception());
    throw Error(failure.code, cat("cannot join the other ranks at ", place_.master_addr, " port ",
                                  place_.master_port, ": ", failure.message));
  }
}

Group::~Group() {
  std::ignore = connections_.release();
}

std::string Group::connect_device(const Config& config, const Device& device) {
  const bool shared = ranks_share_a_gpu(config, place_);
  if (config.dist.backend == "nccl" && (!device.is_cuda() || shared)) {
    config.refuse_key("dist.backend", "is nccl, which needs a GPU for each rank; set it to auto");
  }
  if (!connections_) return "none";
  const std::chrono::milliseconds timeout(std::llround(config.dist.timeout_s * 1000));
  connections_->gloo->setTimeout(timeout);

  const bool wants_nccl = device.is_cuda() && !shared && config.dist.backend != "gloo";
  const std::vector<std::string> wishes = gather(wants_nccl ? "nccl" : "gloo");
  if (std::ranges::count(wishes, "gloo") > 0) return "gloo";
  connections_->nccl = join_nccl(connections_->store, place_, device.where(), timeout);
  return "nccl";
}

Completion Group::start_sum(const at::Tensor& tensor) {
  if (!connections_) return [] {};
  std::vector<at::Tensor> tensors{tensor};
  auto work = talking_to_peers(
      rank(), [&] { return connections_->backend_for(tensor)->allreduce(tensors); });
  return [work, rank = rank()] { talking_to_peers(rank, [&] { work->wait(); }); };
}

void Group::broadcast(const at::Tensor& tensor) {
  if (!connections_) return;
  std::vector<at::Tensor> tensors{tensor};
  talking_to_peers(rank(), [&] { connections_->backend_for(tensor)->broadcast(tensors)->wait(); });
}

std::string Group::share(const std::string& text) {
  const at::Tensor length = at::zeros({1}, at::kLong).fill_(std::ssize(text));
  broadcast(length);
  if (length.item<int64_t>() == 0) return "";
  const at::Tensor bytes = text_to_tensor(is_leader() ? text : "", length.item<int64_t>());
  broadcast(bytes);
  return {bytes_of(bytes).begin(), bytes_of(bytes).end()};
}

std::vector<std::string> Group::gather(const std::string& text) {
  const at::Tensor lengths = at::zeros({size()}, at::kLong);
  lengths[rank()].fill_(std::ssize(text));
  start_sum(lengths)();
  std::vector<std::string> texts(static_cast<size_t>(size()));
  const auto longest = lengths.max().item<int64_t>();
  if (longest == 0) return texts;

  const at::Tensor table = at::zeros({size(), longest}, at::kByte);
  table[rank()].copy_(text_to_tensor(text, longest));
  start_sum(table)();
  for (int from = 0; from < size(); ++from) {
    texts[static_cast<size_t>(from)].assign(bytes_of(table[from]).data(),
                                            static_cast<size_t>(lengths[from].item<int64_t>()));
  }
  return texts;
}

void Group::together(const std::function<void()>& work) {
  std::exception_ptr own;
  std::string report;  // The exit code as one byte, then the message.
  try {
    work();
  } catch (...) {
    own = std::current_exception();
    const Failure failure = describe_failure(own);
    report = cat(static_cast<char>(failure.code), "rank ", rank(), ": ", failure.message);
  }
  std::vector<std::string> reports;
  try {
    reports = gather(report);
  } catch (const PeerError&) {
    if (!own) throw;
  }
  if (own) std::rethrow_exception(own);
  for (const std::string& other : reports) {
    if (!other.empty()) throw PeerError(static_cast<ExitCode>(other.front()), other.substr(1));
  }
}

void Group::on_leader(const std::function<void()>& work) {
  together([&] {
    if (is_leader()) work();
  });
}

void Group::leave() {
  if (!connections_) return;
  // NCCL's watchdog polls the store, so it stops before rank 0, which serves the store, can exit.
  if (connections_->nccl) connections_->nccl->shutdown();
  connections_->nccl.reset();
  gather("");
  connections_.reset();
}

}  // namespace cairn
