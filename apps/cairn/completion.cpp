#include <iostream>

#include "cairn/config/key.h"
#include "subcommands.h"

namespace cairn::app {
namespace {

std::vector<const CLI::App*> commands_in(const CLI::App& parser) {
  return parser.get_subcommands([](const CLI::App* /*any*/) { return true; });
}

std::string names_of_commands(const CLI::App& parser) {
  std::vector<std::string> names;
  for (const CLI::App* command : commands_in(parser)) names.push_back(command->get_name());
  return join(names, " ");
}

std::string flags_of(const CLI::App& parser) {
  std::vector<std::string> flags;
  for (const CLI::Option* option : parser.get_options()) {
    if (!option->get_lnames().empty()) flags.push_back("--" + option->get_lnames().front());
  }
  return join(flags, " ");
}

/// A line of the script's `case`, for the word that enters that command from those before it.
std::string entering(const std::string& path, const CLI::App& command, const std::string& next) {
  return cat("      \"", path, "\") within=\"", path == "cairn run" ? "cairn" : path,
             "\" flags=", for_shell(flags_of(command)), " commands=", for_shell(next), " ;;\n");
}

std::string script_for_bash(const CLI::App& app) {
  std::string cases;
  for (const CLI::App* command : commands_in(app)) {
    const std::string path = "cairn " + command->get_name();
    cases += entering(path, *command,
                      path == "cairn run" ? "train eval doctor" : names_of_commands(*command));
    for (const CLI::App* inner : commands_in(*command)) {
      cases += entering(cat(path, " ", inner->get_name()), *inner, "");
    }
  }
  Config config;
  std::vector<std::string> keys;
  for (const Key& key : bind_keys(config)) keys.push_back(key.name + "=");
  return cat("_cairn() {\n  local word within=cairn flags=", for_shell(flags_of(app)),
             " commands=", for_shell(names_of_commands(app)),
             "\n  local keys=", for_shell(join(keys, " ")), R"(
  for word in "${COMP_WORDS[@]:1:$((COMP_CWORD - 1))}"; do
    case "$within $word" in
)",
             cases, R"(    esac
  done
  word=${COMP_WORDS[COMP_CWORD]}
  if [[ ${COMP_WORDS[COMP_CWORD - 1]} == --set ]]; then
    compopt -o nospace 2>/dev/null
    commands=$keys
  elif [[ $word == -* ]]; then
    commands=$flags
  fi
  COMPREPLY=($(compgen -W "$commands" -- "$word"))
}
complete -o default -F _cairn cairn
)");
}

}  // namespace

Subcommand add_completion(CLI::App& app) {
  const auto shell = std::make_shared<std::string>("bash");
  CLI::App* parser =
      app.add_subcommand("completion", "Print a script that makes Tab complete commands and keys");
  parser->add_option("shell", *shell, "By default, bash")->check(CLI::IsMember({"bash", "zsh"}));
  parser->footer("Add this to the shell's start-up file: eval \"$(cairn completion bash)\"");
  return {.parser = parser, .run = [shell, &app] {
            if (*shell == "zsh") {
              std::cout << "(( $+functions[compdef] )) || { autoload -U compinit && compinit; }\n"
                           "autoload -U bashcompinit && bashcompinit\n";
            }
            std::cout << script_for_bash(app);
            return ExitCode::kDone;
          }};
}

}  // namespace cairn::app
