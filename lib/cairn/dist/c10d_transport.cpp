#include <sys/socket.h>

#include <algorithm>
#include <cmath>
#include <mutex>
#include <optional>

#include "cairn/core/log.h"
#include "cairn/device/device.h"
#include "cairn/dist/abort_monitor.h"
#include "cairn/dist/rendezvous.h"
#include "cairn/dist/transport.h"
#include "cairn/launch/peer_watch.h"
#include "cairn/launch/sockets.h"
#include "cairn/launch/watchdog.h"

namespace cairn {
namespace {

std::chrono::milliseconds as_duration(double seconds) {
  return std::chrono::milliseconds(std::llround(seconds * 1000));
}

class C10dTransport final : public Transport {
 public:
  explicit C10dTransport(DistEnv env) : env_(std::move(env)) {}

  void join(double timeout_s) {
    const WaitingForPeers waiting;
    store_ = rendezvous(env_, as_duration(timeout_s));
    kick_watchdog();
    const auto before = connected_sockets();
    gloo_ = join_gloo(store_, env_, as_duration(timeout_s));
    std::ranges::set_difference(connected_sockets(), before, std::back_inserter(gloo_sockets_));
    if (env_.world_size > 1) watch_peers(std::min(timeout_s, Config().dist.silence_s));
  }

  Completion all_reduce_async(const at::Tensor& tensor) override {
    require_no_abort();
    std::vector<at::Tensor> tensors{tensor};
    auto work = talk([&] { return backend_for(tensor)->allreduce(tensors); });
    return [this, work] { talk([&] { work->wait(); }); };
  }

  Completion broadcast_async(const at::Tensor& tensor, int root) override {
    if (!tensor.is_cpu()) require_no_abort();
    std::vector<at::Tensor> tensors{tensor};
    c10d::BroadcastOptions options;
    options.rootRank = root;
    auto work = talk([&] { return backend_for(tensor)->broadcast(tensors, options); });
    return [this, work] { talk([&] { work->wait(); }); };
  }

  void send(const Channel& to, const at::Tensor& bytes) override {
    std::vector<at::Tensor> tensors{bytes};
    talk([&] { gloo_->send(tensors, to.rank, to.tag)->wait(as_duration(to.timeout_s)); });
  }

  void receive(const Channel& from, const at::Tensor& bytes) override {
    std::vector<at::Tensor> tensors{bytes};
    talk([&] { gloo_->recv(tensors, from.rank, from.tag)->wait(as_duration(from.timeout_s)); });
  }

  Completion all_to_all_async(const at::Tensor& from, const at::Tensor& into) override {
    require_no_abort();
    at::Tensor input = from;
    at::Tensor output = into;
    std::vector lengths(static_cast<size_t>(env_.world_size), from.numel() / env_.world_size);
    auto work =
        talk([&] { return backend_for(from)->alltoall_base(output, input, lengths, lengths); });
    return [this, work] { talk([&] { work->wait(); }); };
  }

  Completion all_gather_async(const at::Tensor& tensor) override {
    require_no_abort();
    at::Tensor whole = tensor;
    std::vector<at::Tensor> slices = tensor.view({env_.world_size, -1}).unbind();
    std::vector<c10::intrusive_ptr<c10d::Work>> works;
    talk([&] {
      if (backend_for(tensor) != gloo_) {
        works.push_back(device_->_allgather_base(whole, slices[static_cast<size_t>(env_.rank)]));
        return;
      }
      // Gloo's all-gather would take as much memory again.
      for (int64_t root = 0; const at::Tensor& slice : slices) {
        std::vector<at::Tensor> one{slice};
        c10d::BroadcastOptions options;
        options.rootRank = root++;
        works.push_back(gloo_->broadcast(one, options));
      }
    });
    return [this, works] {
      for (const auto& work : works) talk([&] { work->wait(); });
    };
  }

  // An aborted kernel of NCCL's passes stale data on, so a rank that never aborted can finish with
  // a wrong sum and no error. No number within the sums can show that, since it may arrive whole
  // while others do not. But a rank enters this barrier only if its kernels have finished
  // unaborted, so whoever leaves it knows that of all ranks, on whichever node they are.
  void confirm_sums() override {
    if (!monitor_) return;  // Gloo throws where it lacks a share.
    require_no_abort();
    talk([this] { gloo_->barrier()->wait(); });
  }

  void connect_device(const Config& config, const Device& device, bool uses_own_library,
                      const std::vector<std::string>& processes) override {
    const std::chrono::milliseconds timeout = as_duration(config.dist.timeout_s);
    store_->setTimeout(timeout);
    gloo_->setTimeout(timeout);
    if (watch_) watch_->set_silence(std::min(config.dist.timeout_s, config.dist.silence_s));
    {
      const WaitingForPeers waiting;
      device_ = device.join_collectives({.store = store_,
                                         .host = gloo_,
                                         .env = env_,
                                         .timeout = timeout,
                                         .uses_own_library = uses_own_library,
                                         .deterministic = config.train.deterministic});
    }
    if (!uses_own_library || env_.world_size == 1) return;
    std::vector<PeerProcess> nearby;
    for (const std::string& process : processes) {
      if (const auto found = PeerProcess::find(process)) nearby.push_back(*found);
    }
    const std::scoped_lock lock(mutex_);
    monitor_.emplace(device_, std::move(nearby));
  }

  void disconnect_device() override {
    {
      const std::scoped_lock lock(mutex_);
      monitor_.reset();
    }
    if (device_ && device_ != gloo_) device_->shutdown();
    device_.reset();
  }

 private:
  void watch_peers(double silence_s) {
    FileDescriptor socket;
    if (env_.rank == 0) {
      const std::string host =
          env_.is_single_node() ? kLoopback : local_address_towards(env_.master_addr);
      Listener listener = listen_on(host, 0);
      store_->set("watch", json_text({host, listener.port}));
      socket = std::move(listener.socket);
    }
    // One second is too short for a host that many ranks connect to at once.
    constexpr int kAttempts = 5;
    for (int attempt = 1; !socket.is_open(); ++attempt) {
      const Json place = Json::parse(store_->get_to_str("watch"));
      try {
        socket = connect_to(place.at(0), place.at(1));
      } catch (const Error& error) {
        if (attempt < kAttempts) continue;
        log::warn_for_node("cannot reach rank 0 at ", place.at(0), " for signs of life (",
                           error.what(), "), so a lost node shows only after dist.timeout_s");
        return;
      }
    }
    watch_.emplace(env_.rank, std::move(socket), silence_s,
                   [this](const std::string& cause) { give_up(cause); });
  }

  /// Ends every collective with an error. Gloo has no abort, and merely ceasing to wait would leave
  /// it free to write into buffers that are gone, so this closes its connections.
  void give_up(const std::string& cause) {
    const std::scoped_lock lock(mutex_);
    cause_ = cause;
    if (monitor_) monitor_->abort_soon();
    const auto open = connected_sockets();
    for (const auto& [number, inode] : gloo_sockets_) {
      if (open.contains(number) && open.at(number) == inode) ::shutdown(number, SHUT_RDWR);
    }
  }

  const BackendPtr& backend_for(const at::Tensor& tensor) const {
    return tensor.is_cpu() ? gloo_ : device_;
  }

  /// Runs `call`, which starts a collective or waits for one.
  template <class Call>
  std::invoke_result_t<Call> talk(const Call& call) {
    const WaitingForPeers waiting;
    try {
      return call();
    } catch (const Error&) {
      throw;
    } catch (const std::exception&) {
      // Otherwise a save would wait behind kernels that wait for a peer on another node.
      const std::scoped_lock lock(mutex_);
      if (monitor_) monitor_->abort_soon();
      throw LostContact(ExitCode::kFailed,
                        cat("rank ", env_.rank, " lost contact with the other ranks: ",
                            cause_.value_or(describe_failure(std::current_exception()).message)));
    }
  }

  void require_no_abort() const {
    if (!monitor_ || !monitor_->has_aborted()) return;
    throw LostContact(ExitCode::kFailed,
                      cat("rank ", env_.rank,
                          " lost contact with the other ranks, and aborted its GPU's collectives"));
  }

  DistEnv env_;
  StorePtr store_;
  BackendPtr gloo_;
  BackendPtr device_;  ///< It may be `gloo_` too.
  std::vector<std::pair<int, uint64_t>> gloo_sockets_;
  std::mutex mutex_;  ///< It guards `cause_`, and the making and the end of `monitor_`.
  std::optional<std::string> cause_;
  std::optional<AbortMonitor> monitor_;
  std::optional<PeerWatch> watch_;  ///< Its thread uses the members above.
};

}  // namespace

std::unique_ptr<Transport> join_c10d(const DistEnv& env, double timeout_s) {
  auto transport = std::make_unique<C10dTransport>(env);
  try {
    transport->join(timeout_s);
  } catch (...) {
    std::ignore = transport.release();  // Closing may wait for peers that never came.
    const Failure failure = describe_failure(std::current_exception());
    throw PeerError(failure.code,
                    cat("rank ", env.rank, " cannot join the others at ", env.master_addr, " port ",
                        env.master_port, ": ", failure.message));
  }
  return transport;
}

}  // namespace cairn
