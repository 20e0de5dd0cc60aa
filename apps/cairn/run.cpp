#include <algorithm>
#include <set>

#include "cairn/core/host.h"
#include "cairn/device/gpus.h"
#include "cairn/launch/launcher.h"
#include "cairn/launch/slurm.h"
#include "subcommands.h"

namespace cairn::app {
namespace {

int count_processes(const std::string& text) {
  if (text == "cpu") return usable_cores();
  if (text == "gpu" || text == "auto") {
    const GpuSurvey gpus = system_gpus().survey();
    if (gpus.count > 0) return gpus.count;
    if (text == "auto") return usable_cores();
    refuse("--nproc-per-node gpu, but no GPU is usable: ", gpus.why_none, "; ", gpus.remedy);
  }
  const auto count = parse_integer(text);
  if (!count || *count < 1 || *count > kMaxRanksPerNode) {
    refuse("--nproc-per-node must be gpu, cpu, auto or a number from 1 to ", kMaxRanksPerNode,
           ", not ", in_quotes(text));
  }
  return static_cast<int>(*count);
}

int count_nodes(const std::string& text) {
  const size_t colon = text.find(':');
  const auto count = parse_integer(text.substr(0, colon));
  if (colon != std::string::npos && count != parse_integer(text.substr(colon + 1))) {
    refuse("--nnodes ", text,
           " is a range, which needs torchrun: torchrun --no-python cairn train ...");
  }
  if (!count || *count < 1 || *count > kMaxNodes) {
    refuse("--nnodes must be a number from 1 to ", kMaxNodes, ", not ", in_quotes(text));
  }
  return static_cast<int>(*count);
}

/// As in torchrun, PET_NNODES stands for --nnodes, and so on. Kubeflow sets these.
void take_defaults_from_variables(CLI::App& parser) {
  for (const auto& [flag, variable] : {std::pair{"--nproc-per-node", "PET_NPROC_PER_NODE"},
                                       {"--nnodes", "PET_NNODES"},
                                       {"--node-rank", "PET_NODE_RANK"},
                                       {"--master-addr", "PET_MASTER_ADDR"},
                                       {"--master-port", "PET_MASTER_PORT"},
                                       {"--standalone", "PET_STANDALONE"},
                                       {"--max-restarts", "PET_MAX_RESTARTS"}}) {
    CLI::Option& option = *parser.get_option(flag);
    const auto value = environment_variable(variable);
    if (!value || option.count() > 0) continue;
    try {
      option.add_result(*value)->run_callback();
    } catch (const CLI::ParseError& error) {
      refuse("the variable ", variable, " is ", in_quotes(*value), ": ", error.what());
    }
  }
}

void refuse_flag_of_torchrun(std::string word) {
  std::ranges::replace(word, '_', '-');
  const std::string flag = word.substr(0, word.find('='));
  if (flag == "--no-python") refuse("--no-python is for torchrun; leave it out of `cairn run`");
  const std::set<std::string> others{"--tee",
                                     "-t",
                                     "--redirects",
                                     "-r",
                                     "--log-dir",
                                     "--role",
                                     "--local-addr",
                                     "--local-ranks-filter",
                                     "--monitor-interval",
                                     "--start-method"};
  if (flag.starts_with("--rdzv-") || others.contains(flag)) {
    refuse(flag, " needs torchrun, which takes the other flags too: torchrun FLAGS --no-python ",
           own_program(), " train ...");
  }
}

/// Under an srun that starts one launcher on each node.
void take_defaults_from_slurm(const CLI::App& parser, LaunchOptions& options) {
  const auto task = options.nodes > 1 ? read_slurm_env() : std::nullopt;
  if (!task || task->world_size != options.nodes) return;
  if (parser.count("--node-rank") == 0) options.node_rank = task->rank;
  if (options.master_addr) return;
  options.master_addr = task->master_addr;
  options.master_port = options.master_port.value_or(task->master_port);
}

}  // namespace

Subcommand add_run(CLI::App& app) {
  struct Arguments {
    LaunchOptions options;
    std::string processes = "1";
    std::string nodes = "1";
  };
  const auto args = std::make_shared<Arguments>();
  LaunchOptions& options = args->options;
  CLI::App* parser =
      app.add_subcommand("run", "Start train, eval or doctor on several ranks, as torchrun does");
  parser->prefix_command();
  parser->footer("The command follows the flags: cairn run --nproc-per-node gpu train run.yaml");
  parser
      ->add_option("--nproc-per-node,--nproc_per_node", args->processes,
                   "Ranks on this node: a number, gpu (one a GPU), cpu (one a core), or auto "
                   "(gpu if there is one)")
      ->type_name("N");
  parser->add_option("--nnodes", args->nodes, "The number of nodes")->type_name("N");
  parser->add_option("--node-rank,--node_rank", options.node_rank, "This node's number, from 0")
      ->check(CLI::Range(0, kMaxNodes));
  parser->add_option("--master-addr,--master_addr", options.master_addr, "The address of node 0");
  parser
      ->add_option("--master-port,--master_port", options.master_port,
                   "Its port; by default a free one on one node, and 29500 on several")
      ->check(CLI::Range(1, 65535));
  parser->add_flag("--standalone", options.standalone, "One node, on loopback and a free port");
  parser
      ->add_option("--max-restarts,--max_restarts", options.max_restarts,
                   "How often to restart from the newest checkpoint after a crash or a freeze")
      ->check(CLI::Range(0, 1'000'000));
  parser
      ->add_option("--grace-period,--grace_period", options.grace_period_s,
                   "Set checkpoint.grace_period_s, and kill the ranks that long after a signal")
      ->type_name("SECONDS")
      ->check(CLI::Range(0.0, 1e6));

  return {.parser = parser, .run = [args, parser] {
            std::vector<std::string> command = parser->remaining();
            if (!command.empty()) refuse_flag_of_torchrun(command.front());
            const std::set<std::string> ranked{"train", "eval", "doctor"};
            if (command.empty() || !ranked.contains(command.front())) {
              refuse("`cairn run` takes its flags and then train, eval or doctor",
                     command.empty() ? "" : ", not " + in_quotes(command.front()),
                     "; see `cairn run --help`");
            }
            take_defaults_from_variables(*parser);
            args->options.processes_per_node = count_processes(args->processes);
            args->options.nodes = count_nodes(args->nodes);
            take_defaults_from_slurm(*parser, args->options);
            if (const auto grace_s = args->options.grace_period_s;
                grace_s && command.front() == "train") {
              command.insert(command.begin() + 1,
                             cat("--set=checkpoint.grace_period_s=", *grace_s));
            }
            command.insert(command.begin(), own_program());
            if (command[1] == "doctor") return launch_doctor(args->options, command);
            return launch(args->options, command);
          }};
}

}  // namespace cairn::app
